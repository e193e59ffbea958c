from typing import Annotated

from typer import Argument

from pydslash.cli import options, pool
from pydslash.cli.display import print_json


def cancel(
    submissions: Annotated[
        list[int], Argument(metavar="SUBMISSION...", help="Numbers from `dslash status`.")
    ],
    manager: pool.Manager = None,
    as_json: options.Json = False,
) -> None:
    """Stop submissions. Their finished results are kept, and `dslash submit` resumes them."""
    from pydslash.manager.client import ManagerClient

    client = ManagerClient(manager)
    for number in submissions:  # one wrong number cancels nothing
        client.status(number)
    counts = {number: client.cancel(number) for number in dict.fromkeys(submissions)}
    if as_json:
        print_json({"cancelled": counts})
        return
    for number, count in counts.items():
        print(f"Submission {number}: {count} task{'s' * (count != 1)} cancelled.")
