// With no argument, a short loop to stop and step in. With one, a timed copy of memory.

#include <chrono>
#include <cstdio>

__global__ void spin(float *out) {
    for (int i = 0; i < 1000; i++) {
        *out += i;
    }
}

__global__ void copy(const float4 *from, float4 *to) {
    size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    to[i] = from[i];
}

int main(int count, char **) {
    constexpr size_t HALF = 1 << 24;
    float4 *memory;
    cudaMalloc(&memory, count > 1 ? 2 * HALF * sizeof *memory : sizeof *memory);
    if (count == 1) {
        spin<<<1, 1>>>(&memory->x);
        return cudaDeviceSynchronize();
    }
    auto began = std::chrono::steady_clock::now();
    for (int round = 0; round < 2000; round++) {
        copy<<<HALF / 256, 256>>>(memory, memory + HALF);
    }
    cudaError_t error = cudaDeviceSynchronize();
    std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
    if (error == cudaSuccess) {
        std::printf("seconds %f\n", took.count());
    }
    return error;
}
