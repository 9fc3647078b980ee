// Clears the first column of a matrix, one row for each thread, and dies of an illegal address.
//
//   cudabox debug examples/out_of_bounds.cu
//   (cuda-gdb) run                   stops in clear_column with a CUDA exception
//   (cuda-gdb) print row             the row of a thread that went astray
//   (cuda-gdb) print stride          1048576, yet a row holds only 1024 floats
//
// The bug: the kernel needs the length of a row, and is given the size of the whole matrix.

#include <cstdio>

constexpr size_t ROWS = 256;
constexpr size_t COLUMNS = 1024;

__global__ void clear_column(float *matrix, size_t stride) {
    size_t row = threadIdx.x;
    matrix[row * stride] = 0.0f;
}

int main() {
    float *matrix;
    size_t size = ROWS * COLUMNS * sizeof(float);
    cudaError_t error = cudaMalloc(&matrix, size);
    if (error == cudaSuccess) {
        clear_column<<<1, ROWS>>>(matrix, size);
        cudaDeviceSynchronize();
        error = cudaGetLastError();
    }
    if (error != cudaSuccess) {
        std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        return 2;
    }
    std::puts("cleared");
}
