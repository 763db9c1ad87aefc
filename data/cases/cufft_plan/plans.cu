// plans VARIANT COUNT [reset]: makes and runs a cuFFT plan, COUNT times.
// VARIANT is destroy, streams, thread, batches or forget, the one with a fault.
#include <cuda_runtime.h>
#include <cufft.h>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#define CHECK(call) \
  do { if ((call) != 0) { fputs(#call " failed\n", stderr); exit(1); } } while (0)

static void transform(const std::string& variant, int batch) {
  const int points = 256;
  cufftComplex* signal;
  CHECK(cudaMalloc(&signal, sizeof(cufftComplex) * points * batch));
  CHECK(cudaMemset(signal, 0, sizeof(cufftComplex) * points * batch));
  cudaStream_t stream = nullptr;
  if (variant == "streams") CHECK(cudaStreamCreate(&stream));

  cufftHandle plan;
  CHECK(cufftPlan1d(&plan, points, CUFFT_C2C, batch));
  CHECK(cufftSetStream(plan, stream));
  CHECK(cufftExecC2C(plan, signal, signal, CUFFT_FORWARD));
  CHECK(cufftExecC2C(plan, signal, signal, CUFFT_INVERSE));
  CHECK(cudaStreamSynchronize(stream));
  if (variant != "forget") CHECK(cufftDestroy(plan));

  if (stream) CHECK(cudaStreamDestroy(stream));
  CHECK(cudaFree(signal));
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string variant = argv[1];
  auto work = [&] {
    for (int i = 0; i < atoi(argv[2]); i++)
      transform(variant, variant == "batches" ? 5 - i % 2 : 10);
  };
  if (variant == "thread") std::thread(work).join(); else work();
  if (argc > 3) CHECK(cudaDeviceReset());
}
