// A STAND-IN for four cuDLA calls, with their signatures. It is not NVIDIA's code, and shows nothing about it.
#include <stdint.h>

typedef int cudlaStatus;  // 0 is success
typedef struct Device* cudlaDevHandle;
typedef struct { const void* extSyncObject; } cudlaExternalSemaphoreHandleDesc;
enum { CUDLA_STANDALONE = 1 };

cudlaStatus cudlaCreateDevice(uint64_t device, cudlaDevHandle* devHandle, uint32_t flags);
cudlaStatus cudlaImportExternalSemaphore(cudlaDevHandle devHandle, const cudlaExternalSemaphoreHandleDesc* desc,
                                         uint64_t** devPtr, uint32_t flags);
cudlaStatus cudlaMemUnregister(cudlaDevHandle devHandle, const uint64_t* devPtr);
cudlaStatus cudlaDestroyDevice(cudlaDevHandle devHandle);
