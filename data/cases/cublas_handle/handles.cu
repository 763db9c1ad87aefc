// handles VARIANT COUNT: calls a routine that needs a cuBLAS handle, COUNT times,
// and prints memory and time as CSV.
// VARIANT is per-call, reuse, reset or leak, the one with a fault.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

#define CHECK(call) \
  do { if ((call) != 0) { fputs(#call " failed\n", stderr); exit(1); } } while (0)

static void routine(const std::string& variant, cublasHandle_t handle) {
  if (variant == "reset") CHECK(cudaDeviceReset());
  if (variant != "reuse") CHECK(cublasCreate(&handle));

  const int length = 1024;
  const float factor = 2;
  float* values;
  CHECK(cudaMalloc(&values, length * sizeof(float)));
  CHECK(cudaMemset(values, 0, length * sizeof(float)));
  CHECK(cublasSscal(handle, length, &factor, values, 1));
  CHECK(cudaFree(values));

  if (variant == "per-call" || variant == "reset") CHECK(cublasDestroy(handle));
}

static size_t used_bytes() {  // of the whole GPU, so run nothing else on it
  size_t available, total;
  CHECK(cudaMemGetInfo(&available, &total));
  return total - available;
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string variant = argv[1];
  puts("iteration,used_bytes,milliseconds");
  printf("0,%zu,\n", used_bytes());  // the context alone
  cublasHandle_t shared = nullptr;
  if (variant == "reuse") CHECK(cublasCreate(&shared));
  for (int i = 1; i <= atoi(argv[2]); i++) {
    auto start = std::chrono::steady_clock::now();
    routine(variant, shared);
    auto end = std::chrono::steady_clock::now();
    std::chrono::duration<double, std::milli> took = end - start;
    printf("%d,%zu,%.4f\n", i, used_bytes(), took.count());
  }
  if (shared) CHECK(cublasDestroy(shared));
}
