// Checks where llama.cpp and ggml's scheduler put weights and ops, given the backend's answers. It writes a small
// Llama to the path that it is given, and needs two devices. `.ci/llama-cpp` builds and runs it.
//
//   placement SCRATCH.gguf

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gguf.h"
#include "llama.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { LAYERS = 3, WIDTH = 256, HEADS = 4, HEAD = WIDTH / HEADS, VOCABULARY = 96, BATCH = 512 };

static ggml_backend_dev_t device;
static int failures, splits;
static bool is_pipelined;

static void expect(bool holds, const char *claim) {
    printf("%s: %s\n", holds ? "ok" : "FAILED", claim);
    failures += !holds;
}

static struct ggml_context *new_context(bool has_data) {
    return ggml_init((struct ggml_init_params){.mem_size = 16 << 20, .no_alloc = !has_data});
}

// Asks as llama.cpp does while it loads: the weight has no data, and a buffer of no size.
static bool takes(struct ggml_tensor *node, struct ggml_tensor *weight, ggml_backend_buffer_type_t type) {
    weight->buffer = ggml_backend_buft_alloc_buffer(type, 0);
    bool answer = ggml_backend_dev_supports_op(device, node);
    ggml_backend_buffer_free(weight->buffer);
    weight->buffer = NULL;
    return answer;
}

static void check_questions_about_weights(void) {
    struct ggml_context *c = new_context(false);
    ggml_backend_buffer_type_t ours = ggml_backend_dev_buffer_type(device);
    struct ggml_tensor *matrix = ggml_new_tensor_2d(c, GGML_TYPE_Q4_0, WIDTH, BATCH),
                       *vector = ggml_new_tensor_1d(c, GGML_TYPE_F32, WIDTH),
                       *indices = ggml_new_tensor_1d(c, GGML_TYPE_I32, BATCH),
                       *column = ggml_new_tensor_2d(c, GGML_TYPE_F32, 1, BATCH),
                       *heads = ggml_new_tensor_3d(c, GGML_TYPE_F32, HEAD, HEADS, BATCH),
                       *product = ggml_mul_mat(c, matrix, ggml_new_tensor_2d(c, GGML_TYPE_F32, WIDTH, BATCH));
    expect(takes(product, matrix, ours), "it takes a matrix");
    expect(takes(ggml_get_rows(c, matrix, indices), matrix, ours), "it takes a table");
    expect(takes(ggml_set_rows(c, ggml_dup_tensor(c, column), column, indices), indices, ours), "it takes indices");
    expect(takes(ggml_add(c, ggml_dup_tensor(c, vector), vector), vector, ours), "it takes a bias");
    expect(takes(ggml_mul(c, ggml_dup_tensor(c, vector), vector), vector, ours), "it takes a gain");
    expect(takes(ggml_scale(c, vector, 1), vector, ours), "it takes sinks");
    expect(takes(ggml_rope_ext(c, heads, indices, vector, 0, 0, 0, 0, 0, 0, 0, 0, 0), vector, ours),
           "it takes frequency factors");
    expect(!takes(product, matrix, ggml_backend_dev_host_buffer_type(device)), "it leaves the CPU its own weights");
    ggml_free(c);
}

// Computes relu(w * x) in place, and doubles it by a weight of ours. `w` is in a buffer of the `owner`.
static bool works_in_place(ggml_backend_t *backends, ggml_backend_t owner) {
    struct ggml_context *theirs = new_context(false), *ours = new_context(false), *c = new_context(false);
    struct ggml_tensor *w = ggml_new_tensor_1d(theirs, GGML_TYPE_F32, 2), *two = ggml_new_tensor_1d(ours, GGML_TYPE_F32, 1),
                       *x = ggml_new_tensor_1d(c, GGML_TYPE_F32, 2),
                       *relu = ggml_relu_inplace(c, ggml_mul(c, x, w)), *y = ggml_mul(c, relu, two);
    ggml_backend_buffer_t weights[] = {ggml_backend_alloc_ctx_tensors(theirs, owner),
                                       ggml_backend_alloc_ctx_tensors(ours, backends[0])};
    for (int i = 0; i < 2; i++) ggml_backend_buffer_set_usage(weights[i], GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_set_input(x);
    struct ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, y);
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(backends, NULL, 2, GGML_DEFAULT_GRAPH_SIZE, false, true);
    GGML_ASSERT(ggml_backend_sched_alloc_graph(scheduler, graph));
    ggml_backend_tensor_set(w, (float[]){3, -3}, 0, ggml_nbytes(w));
    ggml_backend_tensor_set(two, (float[]){2}, 0, ggml_nbytes(two));
    ggml_backend_tensor_set(x, (float[]){5, 5}, 0, ggml_nbytes(x));
    bool ran = ggml_backend_sched_graph_compute(scheduler, graph) == GGML_STATUS_SUCCESS;
    float found[2];
    ggml_backend_tensor_get(y, found, 0, sizeof found);
    // On the simulator the CPU could write to our memory unnoticed.
    return ran && found[0] == 30 && found[1] == 0 && ggml_backend_sched_get_tensor_backend(scheduler, relu) == owner;
}

static void check_ops_in_place(void) {
    ggml_backend_t backends[] = {ggml_backend_dev_init(device, NULL),
                                 ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL)};
    expect(works_in_place(backends, backends[0]), "an op in place on our result runs here");
    expect(works_in_place(backends, backends[1]), "an op in place on the CPU's result runs there");
}

static void add_weight(struct gguf_context *file, struct ggml_context *c, const char *name, int layer, int columns, int rows) {
    struct ggml_tensor *weight = ggml_format_name(ggml_new_tensor_2d(c, GGML_TYPE_F32, columns, rows), name, layer);
    // Gains and frequency factors lie around 1, and matrices around 0.
    for (int i = 0; i < columns * rows; i++)
        ggml_get_data_f32(weight)[i] = (rows == 1) + ((float)rand() / (float)RAND_MAX - 0.5f) / 4;
    gguf_add_tensor(file, weight);
}

static void write_llama(const char *path) {
    struct gguf_context *file = gguf_init_empty();
    struct ggml_context *c = new_context(true);
    gguf_set_val_str(file, "general.architecture", "llama");
    gguf_set_val_str(file, "tokenizer.ggml.model", "none");
    gguf_set_val_u32(file, "llama.vocab_size", VOCABULARY);
    gguf_set_val_u32(file, "llama.context_length", 256);
    gguf_set_val_u32(file, "llama.block_count", LAYERS);
    gguf_set_val_u32(file, "llama.embedding_length", WIDTH);
    gguf_set_val_u32(file, "llama.feed_forward_length", WIDTH);
    gguf_set_val_u32(file, "llama.attention.head_count", HEADS);
    gguf_set_val_f32(file, "llama.attention.layer_norm_rms_epsilon", 1e-5f);
    add_weight(file, c, "token_embd.weight", 0, WIDTH, VOCABULARY);
    add_weight(file, c, "output_norm.weight", 0, WIDTH, 1);
    add_weight(file, c, "rope_freqs.weight", 0, HEAD / 2, 1);
    const char *names[] = {"blk.%d.attn_norm.weight", "blk.%d.ffn_norm.weight", "blk.%d.attn_q.weight",
                           "blk.%d.attn_k.weight",    "blk.%d.attn_v.weight",   "blk.%d.attn_output.weight",
                           "blk.%d.ffn_gate.weight",  "blk.%d.ffn_up.weight",   "blk.%d.ffn_down.weight"};
    for (int layer = 0; layer < LAYERS; layer++)
        for (size_t i = 0; i < sizeof names / sizeof *names; i++)
            add_weight(file, c, names[i], layer, WIDTH, strstr(names[i], "norm") ? 1 : WIDTH);
    GGML_ASSERT(gguf_write_to_file(file, path, false));
    gguf_free(file);
    ggml_free(c);
}

// llama.cpp tells the number of splits only to its log: that of a prompt, and then that of a token if it differs.
static void read_log(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    const char *counts = strstr(text, "splits = ");
    if (counts) sscanf(counts, "splits = %d / %d", &splits, &splits);
    is_pipelined |= strstr(text, "pipeline parallelism enabled") != NULL;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

// The logits after a short prompt, as the `sampler` leaves them if there is one. NULL if it can't be decoded.
static const float *logits_with(struct llama_model_params loading, const char *path, struct llama_sampler *sampler) {
    struct llama_model *model = llama_model_load_from_file(path, loading);
    GGML_ASSERT(model);
    struct llama_context_params running = llama_context_default_params();
    running.n_threads = running.n_threads_batch = 1;
    // So that several batches are under way on several devices.
    if (loading.tensor_split) running.n_ubatch = 1;
    running.samplers = &(struct llama_sampler_seq_config){0, sampler};
    running.n_samplers = sampler != NULL;
    struct llama_context *context = llama_init_from_model(model, running);
    GGML_ASSERT(context);
    if (llama_decode(context, llama_batch_get_one((llama_token[]){5, 9, 2}, 3)) != 0) return NULL;
    return sampler ? llama_get_sampled_logits_ith(context, -1) : llama_get_logits_ith(context, -1);
}

static const float *logits_on(ggml_backend_dev_t where, const char *path, struct llama_sampler *sampler) {
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = (ggml_backend_dev_t[]){where, NULL};
    return logits_with(loading, path, sampler);
}

static const float *logits_split(enum llama_split_mode mode, float first_share, const char *path) {
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = (ggml_backend_dev_t[]){device, ggml_backend_dev_by_name("QGEMM1"), NULL};
    GGML_ASSERT(loading.devices[1] && "QGEMM_DEVICE must name two devices");
    loading.split_mode = mode;
    loading.tensor_split = (float[64]){first_share, 1 - first_share};
    return logits_with(loading, path, NULL);
}

static bool are_close(const float *found, const float *expected) {
    for (int i = 0; found && i < VOCABULARY; i++)
        if (!(found[i] == expected[i] || fabsf(found[i] - expected[i]) < 0.02f)) return false;
    return found != NULL;
}

static void check_llama(const char *path) {
    write_llama(path);
    float expected[VOCABULARY];
    memcpy(expected, logits_on(NULL, path, NULL), sizeof expected);
    expect(are_close(logits_on(device, path, NULL), expected), "a Llama with frequency factors has the CPU's logits");
    expect(splits == 2, "its graph has one split for the embeddings, and one for all the rest");

    expect(are_close(logits_split(LLAMA_SPLIT_MODE_LAYER, 0.5f, path), expected), "two devices share its layers");
    expect(is_pipelined, "they work as a pipeline");
    expect(are_close(logits_split(LLAMA_SPLIT_MODE_TENSOR, 0.5f, path), expected), "two devices share each tensor");
    expect(are_close(logits_split(LLAMA_SPLIT_MODE_TENSOR, 0.1f, path), expected), "one may get nothing of a tensor");

    // `ignore_eos` is a bias of minus infinity.
    llama_logit_bias biases[] = {{7, 100}, {11, -INFINITY}};
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_logit_bias(VOCABULARY, 2, biases));
    for (int i = 0; i < 2; i++) expected[biases[i].token] += biases[i].bias;
    expect(are_close(logits_on(device, path, chain), expected), "sampling on the backend applies a logit bias");
}

int main(int count, char **arguments) {
    GGML_ASSERT(count == 2 && "give a path for the model");
    llama_log_set(read_log, NULL);
    ggml_backend_load_all();
    device = ggml_backend_dev_by_name("QGEMM0");
    GGML_ASSERT(device && "GGML_BACKEND_PATH must name the backend");
    check_questions_about_weights();
    check_ops_in_place();
    check_llama(arguments[1]);
    return failures != 0;
}
