// Reverses 1024 numbers through shared memory. Whether the result is right depends on timing.
//
//   cudabox check --tool racecheck examples/reverse.cu
//
// The bug: a thread reads another thread's place in `tile`, and nothing makes it wait for the write.

#include <cstdio>

constexpr int COUNT = 1024;

__global__ void reverse(int *values) {
    __shared__ int tile[COUNT];
    tile[threadIdx.x] = values[threadIdx.x];
    values[threadIdx.x] = tile[COUNT - 1 - threadIdx.x];
}

int main() {
    int *values, numbers[COUNT];
    for (int index = 0; index < COUNT; index++) numbers[index] = index + 1;
    cudaMalloc(&values, sizeof(numbers));
    cudaMemcpy(values, numbers, sizeof(numbers), cudaMemcpyHostToDevice);
    reverse<<<1, COUNT>>>(values);
    cudaMemcpy(numbers, values, sizeof(numbers), cudaMemcpyDeviceToHost);

    int wrong = 0;
    for (int index = 0; index < COUNT; index++) wrong += numbers[index] != COUNT - index;
    std::printf("%d of %d values are wrong\n", wrong, COUNT);
}
