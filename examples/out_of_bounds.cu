// Moves each number one place to the left, one for each thread, and dies of an illegal address.
//
//   cudabox debug examples/out_of_bounds.cu
//   (cuda-gdb) run                   stops in shift_left with a CUDA exception
//   (cuda-gdb) cuda thread 0
//   (cuda-gdb) print to              4294967295
//
// `cudabox check examples/out_of_bounds.cu` names the same line, and the thread.
//
// The bug: the first number has no place to its left, and an unsigned 0 - 1 is far to the right.

#include <cstdio>

constexpr unsigned COUNT = 32;

__global__ void shift_left(float *shifted) {
    unsigned from = threadIdx.x;
    unsigned to = from - 1;
    shifted[to] = from;
}

int main() {
    float *shifted;
    cudaError_t error = cudaMalloc(&shifted, COUNT * sizeof(float));
    if (error == cudaSuccess) {
        shift_left<<<1, COUNT>>>(shifted);
        cudaDeviceSynchronize();
        error = cudaGetLastError();
    }
    if (error != cudaSuccess) {
        std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        return 2;
    }
    std::puts("shifted");
}
