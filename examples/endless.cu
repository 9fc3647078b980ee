// Counts the steps of two that take each thread's number down to zero. It never finishes.
//
//   cudabox debug examples/endless.cu
//   (cuda-gdb) run                   then Ctrl-C, once it has said "launched"
//   (cuda-gdb) info cuda threads     only the odd threads are still in the loop
//   (cuda-gdb) print left            odd, and far larger than it began
//
// The bug: an odd number steps over zero and wraps around. The loop needs `left >= 2`.

#include <cstdio>

constexpr unsigned THREADS = 32;

__global__ void count_down(unsigned *steps) {
    volatile unsigned left = threadIdx.x;
    unsigned taken = 0;
    while (left != 0) {
        left = left - 2;
        taken++;
    }
    steps[threadIdx.x] = taken;
}

int main() {
    unsigned *steps;
    cudaError_t error = cudaMalloc(&steps, THREADS * sizeof(unsigned));
    if (error == cudaSuccess) {
        count_down<<<1, THREADS>>>(steps);
        std::puts("launched");
        std::fflush(stdout);
        cudaDeviceSynchronize();
        error = cudaGetLastError();
    }
    if (error != cudaSuccess) {
        std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        return 2;
    }
    std::puts("finished");
}
