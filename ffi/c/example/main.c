// Quantizes a matrix, multiplies a few tokens of floats by it, and compares the result with plain arithmetic.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qgemm.h"

#ifdef ON_GPU
#include <cuda_runtime.h>

static void check_cuda(cudaError_t status) {
    if (status != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
        exit(1);
    }
}

static qgemm_stream new_stream(void) {
    cudaStream_t stream;
    check_cuda(cudaStreamCreate(&stream));
    return stream;
}

static void *allocate(size_t bytes) {
    void *memory;
    check_cuda(cudaMalloc(&memory, bytes));
    return memory;
}

static void copy(void *to, const void *from, size_t bytes, qgemm_stream stream) {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    check_cuda(cudaStreamSynchronize(stream));
}
#else
// With QGEMM_DEVICE=sim, the host's memory stands for the GPU's.
static qgemm_stream new_stream(void) { return NULL; }

static void *allocate(size_t bytes) { return malloc(bytes); }

static void copy(void *to, const void *from, size_t bytes, qgemm_stream stream) {
    (void)stream;
    memcpy(to, from, bytes);
}
#endif

static void check(qgemm_status status) {
    if (status != QGEMM_STATUS_OK) {
        fprintf(stderr, "qgemm: %s\n", qgemm_last_error());
        exit(1);
    }
}

enum { M = 3, N = 64, K = 256, Q8_0_BYTES = 34 };

static float a[M * K], b[N * K], c[M * N];

int main(void) {
    for (int i = 0; i < M * K; i++) a[i] = (float)rand() / (float)RAND_MAX - 0.5f;
    for (int i = 0; i < N * K; i++) b[i] = (float)rand() / (float)RAND_MAX - 0.5f;

    qgemm_stream stream = new_stream();
    float *a_floats = allocate(sizeof a), *b_floats = allocate(sizeof b), *c_floats = allocate(sizeof c);
    void *b_blocks = allocate(N * K / 32 * Q8_0_BYTES);
    copy(a_floats, a, sizeof a, stream);
    copy(b_floats, b, sizeof b, stream);

    qgemm_tensor x = {.data = a_floats, .type = QGEMM_TYPE_F32, .ne = {K, M, 1, 1}};
    qgemm_tensor w = {.data = b_blocks, .type = QGEMM_TYPE_Q8_0, .ne = {K, N, 1, 1}};
    qgemm_tensor y = {.data = c_floats, .type = QGEMM_TYPE_F32, .ne = {N, M, 1, 1}};
    check(qgemm_quantize_q8_0(b_floats, b_blocks, N * K, stream));
    check(qgemm_matmul(&x, &w, NULL, QGEMM_ACTIVATION_NONE, NULL, NULL, &y, stream));

    // Most of the other operators work in place.
    check(qgemm_activate(QGEMM_ACTIVATION_RELU, &y, NULL, &y, stream));
    copy(c, c_floats, sizeof c, stream);
    check(qgemm_release(stream));

    double error = 0, total = 0;
    for (int m = 0; m < M; m++) {
        for (int n = 0; n < N; n++) {
            double exact = 0;
            for (int k = 0; k < K; k++) exact += a[m * K + k] * b[n * K + k];
            exact = fmax(exact, 0);
            error += pow(c[m * N + n] - exact, 2);
            total += pow(exact, 2);
        }
    }
    printf("normalized mean squared error: %.1e\n", error / total);
    return error / total < 1e-4 ? 0 : 1;
}
