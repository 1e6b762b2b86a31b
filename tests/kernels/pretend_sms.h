// Launchers choose tiles by the number of SMs. With this included first, PRETEND_SMS lowers that
// number: 84 gives an A40's choices, and 1 gives the largest tiles at sizes that racecheck can bear.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdlib>

inline cudaError_t pretend_attribute(int* value, cudaDeviceAttr attribute, int device) {
    const cudaError_t error = cudaDeviceGetAttribute(value, attribute, device);
    const char* sms = std::getenv("PRETEND_SMS");
    if (sms && attribute == cudaDevAttrMultiProcessorCount) *value = std::min(*value, std::atoi(sms));
    return error;
}

#define cudaDeviceGetAttribute pretend_attribute
