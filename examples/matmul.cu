// Multiplies two matrices of 40 by 40. The last rows come out wrong.
//
//   cudabox debug --break 'matmul.cu:18 if row == 37 && column == 0' examples/matmul.cu
//   (cuda-gdb) print sum             0, where 40 is right
//   (cuda-gdb) print left[37 * 40]   0: this row never reached the GPU
//
// The bug: the copy of `left` counts 32 rows, where it needs SIZE.

#include <cstdio>
#include <vector>

constexpr int SIZE = 40;

__global__ void multiply(const float *left, const float *right, float *product) {
    int row = blockIdx.x, column = threadIdx.x;
    float sum = 0;
    for (int k = 0; k < SIZE; k++) sum += left[row * SIZE + k] * right[k * SIZE + column];
    product[row * SIZE + column] = sum;
}

int main() {
    std::vector<float> ones(SIZE * SIZE, 1), result(SIZE * SIZE);
    size_t row_bytes = SIZE * sizeof(float);
    float *left, *right, *product;
    for (float **matrix : {&left, &right, &product}) {
        cudaMalloc(matrix, SIZE * row_bytes);
        cudaMemset(*matrix, 0, SIZE * row_bytes);
    }
    cudaMemcpy(left, ones.data(), 32 * row_bytes, cudaMemcpyHostToDevice);
    cudaMemcpy(right, ones.data(), SIZE * row_bytes, cudaMemcpyHostToDevice);
    multiply<<<SIZE, SIZE>>>(left, right, product);
    cudaMemcpy(result.data(), product, SIZE * row_bytes, cudaMemcpyDeviceToHost);

    int wrong = 0;
    for (float value : result) wrong += value != SIZE;
    std::printf("%d of %d values are wrong\n", wrong, SIZE * SIZE);
    return wrong != 0;
}
