// Reverses the bits of each byte from 0 to 255, one byte for each thread. Half come out wrong.
//
//   cudabox debug examples/bitreverse.cu
//   (cuda-gdb) break reverse_bits
//   (cuda-gdb) run
//   (cuda-gdb) cuda thread 5
//   (cuda-gdb) next 4
//   (cuda-gdb) print /t nibbles      1010000: right, the halves of 00000101 are swapped
//   (cuda-gdb) print /t pairs        1010000: right, since each pair is 01 or 00
//   (cuda-gdb) print /t bits         100000: one bit is lost, so look at that line's masks
//
// The bug: the last step keeps the even bits with 0x15, where it needs 0x55.

#include <cstdio>

constexpr unsigned COUNT = 256;

__global__ void reverse_bits(unsigned *bytes) {
    unsigned byte = bytes[threadIdx.x];
    unsigned nibbles = (byte & 0xf0) >> 4 | (byte & 0x0f) << 4;
    unsigned pairs = (nibbles & 0xcc) >> 2 | (nibbles & 0x33) << 2;
    unsigned bits = (pairs & 0xaa) >> 1 | (pairs & 0x15) << 1;
    bytes[threadIdx.x] = bits;
}

unsigned reverse_on_host(unsigned byte) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 8; bit++) {
        reversed = reversed << 1 | (byte >> bit & 1);
    }
    return reversed;
}

int main() {
    unsigned bytes[COUNT];
    for (unsigned i = 0; i < COUNT; i++) {
        bytes[i] = i;
    }

    unsigned *on_gpu;
    cudaError_t error = cudaMalloc(&on_gpu, sizeof bytes);
    if (error == cudaSuccess) {
        cudaMemcpy(on_gpu, bytes, sizeof bytes, cudaMemcpyHostToDevice);
        reverse_bits<<<1, COUNT>>>(on_gpu);
        cudaMemcpy(bytes, on_gpu, sizeof bytes, cudaMemcpyDeviceToHost);
        error = cudaGetLastError();
    }
    if (error != cudaSuccess) {
        std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        return 2;
    }

    unsigned wrong = 0;
    for (unsigned i = 0; i < COUNT; i++) {
        wrong += bytes[i] != reverse_on_host(i);
    }
    std::printf("%u of %u bytes are wrong\n", wrong, COUNT);
    return wrong != 0;
}
