// What the emitted kernels need of CUDA. The lanes of a warp run one after another, highest first,
// so a lane that shuffles down finds what the higher ones have offered.
#define __global__
#define __device__ static
#define __launch_bounds__(n)
#define __threadfence()
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define CAST(name, To, From) \
  static To name(From x) { To y; __builtin_memcpy(&y, &x, sizeof y); return y; }
CAST(__int_as_float, float, int) CAST(__float_as_int, int, float)
CAST(__longlong_as_double, double, long long) CAST(__double_as_longlong, long long, double)

static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static int min(int a, int b) { return a < b ? a : b; }

extern "C" void* touch(const void* base, const void* address, int size, const void* stored, int line);
extern "C" void begin_thread(long long number);
extern "C" double __shfl_down_sync(unsigned mask, double value, int step);

template <typename T, int N> struct Group { T at[N]; };
template <int N, typename T>
static Group<T, N> load(const T* base, long long offset, int line = __builtin_LINE()) {
  return *(Group<T, N>*)touch(base, base + offset, N * sizeof(T), 0, line);
}
template <int N, typename T>
static void store(T* base, long long offset, Group<T, N> g, int line = __builtin_LINE()) {
  *(Group<T, N>*)touch(base, base + offset, N * sizeof(T), &g, line) = g;
}

// Threads share these on purpose, so only their bounds are checked.
#define SHARED(address) touch(address, address, sizeof *(address), 0, -1)
static double __ldcg(const double* address) { return *(double*)SHARED(address); }
static void __stcg(double* address, double value) { *(double*)SHARED(address) = value; }
static unsigned atomicInc(unsigned* address, unsigned last) {
  unsigned old = *(unsigned*)SHARED(address);
  *(unsigned*)SHARED(address) = old >= last ? 0 : old + 1;
  return old;
}

// Thread blocks start at any one of them, as a GPU keeps no order either.
#define LAUNCHER(kernel)                                                                \
  extern "C" void launch(unsigned grid, unsigned size, unsigned first, Arguments* a) {  \
    blockDim.x = size;                                                                  \
    for (unsigned turn = 0; turn < grid; ++turn) {                                      \
      blockIdx.x = (first + turn) % grid;                                               \
      for (threadIdx.x = size; threadIdx.x--;) {                                        \
        begin_thread((long long)blockIdx.x * size + threadIdx.x);                       \
        kernel(*a);                                                                     \
      }                                                                                 \
    }                                                                                   \
  }
