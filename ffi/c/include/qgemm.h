// qgemm: the operators of LLM inference, on raw ggml blocks in your own GPU memory.
//
// A call checks its arguments, puts its work on your stream, and returns without waiting. The stream and all
// data must belong to the calling thread's current CUDA context. Any thread may call. With QGEMM_DEVICE=sim
// or cpu, data is in host memory instead, the stream is ignored, and a call returns when it is done.
//
// Floats are F32, F16 or BF16 in any mix. An output may be the very same tensor as an input of its shape,
// except in matmul (where it may be the gate or the residual) and in attention.
//
// Generated from ffi/c/src by `QGEMM_WRITE_HEADER=1 cargo test -p qgemm-c`.

#ifndef QGEMM_H
#define QGEMM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What a call returns. Later releases may add causes.
typedef int qgemm_status;
#define QGEMM_STATUS_OK 0
// An argument is wrong, an index is outside its table, or the output overlaps an input.
#define QGEMM_STATUS_INVALID 1
// The shapes don't fit together, or memory is misaligned.
#define QGEMM_STATUS_SHAPE 2
// The op doesn't take such a type.
#define QGEMM_STATUS_UNSUPPORTED 3
#define QGEMM_STATUS_OUT_OF_MEMORY 4
// There is no usable GPU, its driver is too old, or the process was forked from one that used it.
#define QGEMM_STATUS_NO_GPU 5
// CUDA reported an error.
#define QGEMM_STATUS_DRIVER 6
// A bug in qgemm.
#define QGEMM_STATUS_INTERNAL 7

// A cudaStream_t or a CUstream. NULL is the legacy default stream.
typedef struct CUstream_st *qgemm_stream;

// ggml's own ids, so a `ggml_type` can be passed.
typedef int qgemm_type;
#define QGEMM_TYPE_F32 0
#define QGEMM_TYPE_F16 1
#define QGEMM_TYPE_BF16 30
#define QGEMM_TYPE_I32 26
#define QGEMM_TYPE_I64 27
#define QGEMM_TYPE_Q4_0 2
#define QGEMM_TYPE_Q4_1 3
#define QGEMM_TYPE_Q5_0 6
#define QGEMM_TYPE_Q5_1 7
#define QGEMM_TYPE_Q8_0 8
#define QGEMM_TYPE_Q8_1 9
#define QGEMM_TYPE_Q3_K 11
#define QGEMM_TYPE_Q4_K 12
#define QGEMM_TYPE_Q5_K 13
#define QGEMM_TYPE_Q6_K 14
#define QGEMM_TYPE_IQ4_NL 20
#define QGEMM_TYPE_IQ2_S 22
#define QGEMM_TYPE_MXFP4 39
#define QGEMM_TYPE_Q2_K 10
#define QGEMM_TYPE_IQ1_S 19
#define QGEMM_TYPE_IQ1_M 29
#define QGEMM_TYPE_IQ2_XXS 16
#define QGEMM_TYPE_IQ2_XS 17
#define QGEMM_TYPE_IQ3_XXS 18
#define QGEMM_TYPE_IQ3_S 21
#define QGEMM_TYPE_IQ4_XS 23
#define QGEMM_TYPE_TQ1_0 34
#define QGEMM_TYPE_TQ2_0 35
#define QGEMM_TYPE_NVFP4 40
#define QGEMM_TYPE_Q1_0 41
#define QGEMM_TYPE_Q2_0 42
#define QGEMM_TYPE_F8_E4M3 43

// Values in device memory, described as in a ggml_tensor: the fastest dimension comes first.
typedef struct qgemm_tensor {
    // The first value.
    void *data;
    // Of the values.
    qgemm_type type;
    // The extents, with 1 for a dimension that isn't there.
    int64_t ne[4];
    // The bytes between neighbours, or all zero if there are no gaps.
    size_t nb[4];
} qgemm_tensor;

// A function of one value.
typedef int qgemm_activation;
#define QGEMM_ACTIVATION_NONE 0
#define QGEMM_ACTIVATION_RELU 1
#define QGEMM_ACTIVATION_SILU 2
// The exact one: ggml's GELU_ERF.
#define QGEMM_ACTIVATION_GELU 3
// GPT-2's approximation: ggml's GELU.
#define QGEMM_ACTIVATION_GELU_TANH 4

// Weights that qgemm_repack has put in the order that kernels read fastest. Don't change its fields.
typedef struct qgemm_repacked {
    // Their memory, type and shape.
    struct qgemm_tensor tensor;
    // Whether any of them may lie outside the range of an f16, which makes its rows slow. No real model's do.
    bool exceeds_f16;
} qgemm_repacked;

// How RoPE turns a head, in ggml's terms.
typedef struct qgemm_rope_options {
    // The channels that turn; the rest are copied.
    int n_dims;
    // Pairs are (i, i + n_dims / 2) rather than (2i, 2i + 1).
    bool neox;
    // Usually 10000.
    float freq_base;
    // 1 leaves the frequencies as they are.
    float freq_scale;
    // Multiplies the result; usually 1.
    float attn_factor;
    // YaRN's strength. With 0, the next three are unused.
    float ext_factor;
    // The context that the model was trained on.
    uint32_t n_ctx_orig;
    // Usually 32.
    float beta_fast;
    // Usually 1.
    float beta_slow;
} qgemm_rope_options;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// C[M, N] = A[M, K] * B[N, K]^T, with rows back to back. A holds the activations and B the weights.
qgemm_status qgemm_gemm_fp32(const float *A, const float *B, float *C, int M, int N, int K, qgemm_stream stream);

// The same, with 16-bit weights.
qgemm_status qgemm_gemm_fp16_fp32(const float *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_bf16_fp32(const float *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

// The same, with A in Q8_1 blocks and B in blocks of the first type in the name. K is whole blocks.
// These are for activations that are Q8_1 already. Floats keep their range only through qgemm_matmul.
qgemm_status qgemm_gemm_q4_0_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_q4_1_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_q5_0_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_q5_1_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_q8_0_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_q4_k_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_q5_k_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

qgemm_status qgemm_gemm_q6_k_q8_1(const void *A, const void *B, float *C, int M, int N, int K, qgemm_stream stream);

// Turns `count` floats, a multiple of 32, into the blocks that ggml's reference quantizer gives.
// A NaN makes its whole block NaN.
qgemm_status qgemm_quantize_q4_0(const float *x, void *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_quantize_q4_1(const float *x, void *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_quantize_q5_0(const float *x, void *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_quantize_q5_1(const float *x, void *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_quantize_q8_0(const float *x, void *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_quantize_q8_1(const float *x, void *y, int64_t count, qgemm_stream stream);

// Turns whole blocks into `count` floats.
qgemm_status qgemm_dequantize_q4_0(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q4_1(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q5_0(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q5_1(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q8_0(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q8_1(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q4_k(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q5_k(const void *x, float *y, int64_t count, qgemm_stream stream);

qgemm_status qgemm_dequantize_q6_k(const void *x, float *y, int64_t count, qgemm_stream stream);

// Why this thread's latest failed call failed. The text lasts until its next failure.
const char *qgemm_last_error(void);

// Waits for a stream, and reports what only the GPU could find in the calls and graphs since the last wait:
// QGEMM_STATUS_INVALID for an index outside its table.
qgemm_status qgemm_synchronize(qgemm_stream stream);

// As qgemm_synchronize, and frees the kernels and the scratch memory that are kept for the stream. Call it before
// you destroy the stream or its context, and after the last launch of any graph that you captured from it.
qgemm_status qgemm_release(qgemm_stream stream);

// y = activation(x * w^T + bias) * gate + residual, as ggml_mul_mat(w, x) shapes it. The bias, the gate
// and the residual may be NULL. x holds floats or Q8_1, and w floats or any blocks but Q8_1.
qgemm_status qgemm_matmul(const struct qgemm_tensor *x,
                          const struct qgemm_tensor *w,
                          const struct qgemm_tensor *bias,
                          qgemm_activation activation,
                          const struct qgemm_tensor *gate,
                          const struct qgemm_tensor *residual,
                          const struct qgemm_tensor *y,
                          qgemm_stream stream);

// Repacks w in place, waits for that, and describes the result in *repacked. w must have no gaps, and be aligned
// to 16 bytes. From then on only qgemm_matmul_repacked can read its memory, on any stream of the context, and
// nothing may write there while one runs or is queued. The order is private to this version: don't store it.
qgemm_status qgemm_repack(const struct qgemm_tensor *w, struct qgemm_repacked *repacked, qgemm_stream stream);

// As qgemm_matmul, and faster.
qgemm_status qgemm_matmul_repacked(const struct qgemm_tensor *x,
                                   const struct qgemm_repacked *w,
                                   const struct qgemm_tensor *bias,
                                   qgemm_activation activation,
                                   const struct qgemm_tensor *gate,
                                   const struct qgemm_tensor *residual,
                                   const struct qgemm_tensor *y,
                                   qgemm_stream stream);

// y = x + other, where other repeats in each dimension in which it is shorter.
qgemm_status qgemm_add(const struct qgemm_tensor *x,
                       const struct qgemm_tensor *other,
                       const struct qgemm_tensor *y,
                       qgemm_stream stream);

// y = x * other, likewise.
qgemm_status qgemm_mul(const struct qgemm_tensor *x,
                       const struct qgemm_tensor *other,
                       const struct qgemm_tensor *y,
                       qgemm_stream stream);

// y = factor * x + shift.
qgemm_status qgemm_scale(const struct qgemm_tensor *x,
                         float factor,
                         float shift,
                         const struct qgemm_tensor *y,
                         qgemm_stream stream);

// y = activation(x + bias). The bias may be NULL.
qgemm_status qgemm_activate(qgemm_activation activation,
                            const struct qgemm_tensor *x,
                            const struct qgemm_tensor *bias,
                            const struct qgemm_tensor *y,
                            qgemm_stream stream);

// y = activation(x) * up: SwiGLU and GEGLU.
qgemm_status qgemm_activate_gated(qgemm_activation activation,
                                  const struct qgemm_tensor *x,
                                  const struct qgemm_tensor *up,
                                  const struct qgemm_tensor *y,
                                  qgemm_stream stream);

// Copies the values of x to y in order, converting them. One of the two may be quantized.
qgemm_status qgemm_copy(const struct qgemm_tensor *x, const struct qgemm_tensor *y, qgemm_stream stream);

// Row i of y is row indices[i] of the table. Indices are I32 or I64. One that is outside the table gives a
// row of NaN, and an error: see qgemm_synchronize.
qgemm_status qgemm_get_rows(const struct qgemm_tensor *table,
                            const struct qgemm_tensor *indices,
                            const struct qgemm_tensor *y,
                            qgemm_stream stream);

// Row indices[i] of the table becomes row i of x. Of indices that repeat, the last wins. One that is
// outside the table writes nothing, and is an error.
qgemm_status qgemm_set_rows(const struct qgemm_tensor *x,
                            const struct qgemm_tensor *indices,
                            const struct qgemm_tensor *table,
                            qgemm_stream stream);

// Row i of y is row i of x plus row positions[i] of the table, as qgemm_get_rows reads it.
qgemm_status qgemm_add_positions(const struct qgemm_tensor *x,
                                 const struct qgemm_tensor *table,
                                 const struct qgemm_tensor *positions,
                                 const struct qgemm_tensor *y,
                                 qgemm_stream stream);

// y = norm(x) * gain + bias for each row. The gain and the bias may be NULL.
qgemm_status qgemm_rms_norm(const struct qgemm_tensor *x,
                            float epsilon,
                            const struct qgemm_tensor *gain,
                            const struct qgemm_tensor *bias,
                            const struct qgemm_tensor *y,
                            qgemm_stream stream);

qgemm_status qgemm_layer_norm(const struct qgemm_tensor *x,
                              float epsilon,
                              const struct qgemm_tensor *gain,
                              const struct qgemm_tensor *bias,
                              const struct qgemm_tensor *y,
                              qgemm_stream stream);

// sum = x + residual, and then y from the sum as above, in one pass.
qgemm_status qgemm_add_rms_norm(const struct qgemm_tensor *x,
                                const struct qgemm_tensor *residual,
                                float epsilon,
                                const struct qgemm_tensor *gain,
                                const struct qgemm_tensor *bias,
                                const struct qgemm_tensor *sum,
                                const struct qgemm_tensor *y,
                                qgemm_stream stream);

qgemm_status qgemm_add_layer_norm(const struct qgemm_tensor *x,
                                  const struct qgemm_tensor *residual,
                                  float epsilon,
                                  const struct qgemm_tensor *gain,
                                  const struct qgemm_tensor *bias,
                                  const struct qgemm_tensor *sum,
                                  const struct qgemm_tensor *y,
                                  qgemm_stream stream);

// As ggml_soft_max_ext. The mask and the sinks may be NULL, and a max_bias of 0 turns ALiBi off.
qgemm_status qgemm_softmax(const struct qgemm_tensor *x,
                           float scale,
                           const struct qgemm_tensor *mask,
                           float max_bias,
                           const struct qgemm_tensor *sinks,
                           const struct qgemm_tensor *y,
                           qgemm_stream stream);

// As ggml_rope_ext, with an I32 position for each token. The frequency factors may be NULL.
qgemm_status qgemm_rope(const struct qgemm_tensor *x,
                        const struct qgemm_tensor *positions,
                        const struct qgemm_tensor *factors,
                        const struct qgemm_rope_options *options,
                        const struct qgemm_tensor *y,
                        qgemm_stream stream);

// As ggml_flash_attn_ext, with F16 keys and values. If it is causal, the queries are the last tokens.
// With I32 positions, query i sees keys 0 to positions[i] instead. The positions, the F16 mask and the
// sinks may be NULL; a max_bias or a soft_cap of 0 is none.
qgemm_status qgemm_attention(const struct qgemm_tensor *q,
                             const struct qgemm_tensor *k,
                             const struct qgemm_tensor *v,
                             float scale,
                             bool causal,
                             const struct qgemm_tensor *positions,
                             const struct qgemm_tensor *mask,
                             float max_bias,
                             float soft_cap,
                             const struct qgemm_tensor *sinks,
                             const struct qgemm_tensor *y,
                             qgemm_stream stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* QGEMM_H */
