def pytest_benchmark_update_machine_info(config, machine_info):
    """Saved runs name the processor, not the host."""
    brand = machine_info["cpu"].get("brand_raw")
    machine_info.clear()
    machine_info["cpu"] = brand


def pytest_benchmark_update_json(config, benchmarks, output_json):
    output_json["commit_info"] = {}
    for entry in output_json["benchmarks"]:
        entry["stats"].pop("data", None)
