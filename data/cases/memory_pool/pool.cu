// pool VARIANT COUNT: takes memory from the stream-ordered pool, COUNT times,
// and prints the pool's size as CSV.
// VARIANT is free, wait, keep or trim; or forget or race, which have a fault.
#include <cuda_runtime.h>
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#define CHECK(call) \
  do { if ((call) != 0) { fputs(#call " failed\n", stderr); exit(1); } } while (0)

static void use_pool(const std::string& variant, size_t bytes,
                     cudaStream_t owner, cudaStream_t other) {
  char *block, first;
  CHECK(cudaMallocAsync(&block, bytes, owner));
  CHECK(cudaMemsetAsync(block, 0, bytes, owner));
  CHECK(cudaMemcpyAsync(&first, block, 1, cudaMemcpyDefault, owner));
  if (variant == "race" || variant == "wait") {  // a second stream uses the block too
    CHECK(cudaStreamSynchronize(owner));
    CHECK(cudaMemsetAsync(block, 1, bytes, other));
    if (variant == "wait") CHECK(cudaStreamSynchronize(other));
  }
  if (variant != "forget") CHECK(cudaFreeAsync(block, owner));
  CHECK(cudaDeviceSynchronize());
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string variant = argv[1];
  cudaStream_t owner, other;
  CHECK(cudaStreamCreateWithFlags(&owner, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  cudaMemPool_t pool;
  CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
  const bool eager = variant == "free" || variant == "forget";
  uint64_t threshold = eager ? 0 : UINT64_MAX;  // what the pool may keep when idle
  CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));

  puts("iteration,reserved_bytes,used_bytes");
  for (int i = 1; i <= atoi(argv[2]); i++) {
    const bool ramp = variant == "keep" || variant == "trim";  // 32, 64 ... 256 MiB
    use_pool(variant, ramp ? size_t(std::min(i, 8)) << 25 : 8 << 20, owner, other);
    if (variant == "trim") CHECK(cudaMemPoolTrimTo(pool, 0));
    unsigned long long held, used;
    CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &held));
    CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    printf("%d,%llu,%llu\n", i, held, used);
  }
  CHECK(cudaStreamDestroy(owner));
  CHECK(cudaStreamDestroy(other));
}
