// Runs one model on two of llama.cpp's devices, with all its sequences in one cache as a server has them. It compares the
// logits after the prompts and after each of some decoding steps, and the memory that the devices take.
//
//   cc logits.c -I llama.cpp/include -I llama.cpp/ggml/include -L BIN -lllama -lggml -lggml-base -o BIN/logits
//   logits MODEL.gguf CUDA0 QGEMM0 [PROMPT_TOKENS [SEQUENCES [CACHE_TYPE [MORE_BATCHES]]]]
//
// The second device then gets so many more batches, of random shapes, and its memory must not go on growing.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

// llama-batched-bench feeds its tokens the same way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// Enough for a graph to be run, captured and replayed.
enum { STEPS = 8, BATCH = 512 };
// Rounding adds up over the layers, but logits that are simply wrong give about 2.
static const double MOST_NMSE = 0.05;
static const double MOST_MEMORY = 1.05;
// The driver hands memory out in pieces of 2 MiB.
static const double MOST_GROWTH_MIB = 8;

struct task {
    const char *path;
    int prompt, sequences;
    enum ggml_type cache;
};

struct outcome {
    // For the prompts and for each step, a row for each sequence.
    float *logits;
    size_t step_logits;
    double mib, growth_mib;
};

static void require(bool condition, const char *problem) {
    if (!condition) {
        fprintf(stderr, "logits: %s\n", problem);
        exit(2);
    }
}

static double free_mib(ggml_backend_dev_t device) {
    size_t unused, total;
    ggml_backend_dev_memory(device, &unused, &total);
    return unused / (1024.0 * 1024.0);
}

// Adds the token that a sequence has at a position.
static void add(llama_batch *batch, int vocabulary, int sequence, int position, bool wants_logits) {
    int i = batch->n_tokens++;
    batch->token[i] = (position + 1 + 1009L * sequence) * 7919 % vocabulary;
    batch->pos[i] = position;
    batch->n_seq_id[i] = 1;
    batch->seq_id[i][0] = sequence;
    batch->logits[i] = wants_logits;
}

static void decode(struct llama_context *context, llama_batch *batch) {
    require(llama_decode(context, *batch) == 0, "can't decode");
    llama_synchronize(context);
    batch->n_tokens = 0;
}

// Some of the sequences get a token, or now and then a piece of a prompt. One that is full starts anew.
static void decode_at_random(struct llama_context *context, llama_batch *batch, int vocabulary, struct task task) {
    llama_memory_t cache = llama_get_memory(context);
    for (int sequence = rand() % task.sequences; sequence < task.sequences; sequence++) {
        int most = task.prompt < BATCH / task.sequences ? task.prompt : BATCH / task.sequences;
        int count = rand() % 16 ? 1 : 1 + rand() % most, first = llama_memory_seq_pos_max(cache, sequence) + 1;
        if (first + count > task.prompt + STEPS) {
            llama_memory_seq_rm(cache, sequence, -1, -1);
            first = 0;
        }
        for (int i = 0; i < count; i++) add(batch, vocabulary, sequence, first + i, i == count - 1);
    }
    decode(context, batch);
}

static struct outcome run(struct task task, const char *device, int more_batches) {
    ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name(device), NULL};
    require(devices[0], "there is no such device");
    double before = free_mib(devices[0]);
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = devices;
    struct llama_model *model = llama_model_load_from_file(task.path, loading);
    require(model, "can't load the model");

    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = task.sequences * (task.prompt + STEPS);
    running.n_seq_max = task.sequences;
    running.kv_unified = true;
    running.type_k = running.type_v = task.cache;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    struct llama_context *context = llama_init_from_model(model, running);
    require(context, "can't make a context");

    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    struct outcome outcome = {.step_logits = (size_t)task.sequences * vocabulary};
    float *row = outcome.logits = calloc((1 + STEPS) * outcome.step_logits, sizeof *row);
    require(row, "out of memory");
    llama_batch batch = llama_batch_init(BATCH, 0, 1);
    for (int sequence = 0; sequence < task.sequences; sequence++, row += vocabulary) {
        for (int position = 0; position < task.prompt; position++) {
            bool is_last = position == task.prompt - 1;
            add(&batch, vocabulary, sequence, position, is_last);
            if (is_last || batch.n_tokens == BATCH) decode(context, &batch);
        }
        memcpy(row, llama_get_logits_ith(context, -1), vocabulary * sizeof *row);
    }
    for (int step = 0; step < STEPS; step++) {
        for (int sequence = 0; sequence < task.sequences; sequence++) add(&batch, vocabulary, sequence, task.prompt + step, true);
        decode(context, &batch);
        for (int sequence = 0; sequence < task.sequences; sequence++, row += vocabulary) {
            memcpy(row, llama_get_logits_ith(context, sequence), vocabulary * sizeof *row);
        }
    }
    outcome.mib = before - free_mib(devices[0]);

    // The first half of them loads kernels, and fills the cache of graphs.
    for (int half = 0; half < 2 && more_batches > 0; half++) {
        before = free_mib(devices[0]);
        for (int i = 0; i < more_batches / 2; i++) decode_at_random(context, &batch, vocabulary, task);
        outcome.growth_mib = before - free_mib(devices[0]);
        printf("%d batches of random shapes took %.0f MiB more\n", more_batches / 2, outcome.growth_mib);
    }
    llama_batch_free(batch);
    llama_free(context);
    llama_model_free(model);
    return outcome;
}

static enum ggml_type type_called(const char *name) {
    enum ggml_type type = 0;
    while (type < GGML_TYPE_COUNT && !(ggml_type_name(type) && strcmp(ggml_type_name(type), name) == 0)) type++;
    require(type < GGML_TYPE_COUNT, "there is no such type of cache");
    return type;
}

int main(int count, char **arguments) {
    require(count >= 4 && count <= 8, "give a model and two devices; perhaps then a length, sequences, a type and batches");
    struct task task = {
        .path = arguments[1],
        .prompt = count > 4 ? atoi(arguments[4]) : 512,
        .sequences = count > 5 ? atoi(arguments[5]) : 1,
        .cache = type_called(count > 6 ? arguments[6] : "f16"),
    };
    require(task.prompt > 0, "the prompt needs a token");
    require(task.sequences > 0 && task.sequences <= 256, "there must be from 1 to 256 sequences");
    ggml_backend_load_all();
    struct outcome expected = run(task, arguments[2], 0);
    struct outcome found = run(task, arguments[3], count > 7 ? atoi(arguments[7]) : 0);

    bool agree = true;
    for (int step = 0; step <= STEPS; step++) {
        double error = 0, total = 0;
        for (size_t i = step * found.step_logits; i < (step + 1) * found.step_logits; i++) {
            error += (double)(found.logits[i] - expected.logits[i]) * (found.logits[i] - expected.logits[i]);
            total += (double)expected.logits[i] * expected.logits[i];
        }
        printf("%s %d: NMSE %.1e\n", step ? "step" : "prefill of", step ? step : task.prompt, error / total);
        agree &= error / total < MOST_NMSE;
    }
    printf("memory: %.0f MiB on %s, and %.0f MiB on %s\n", expected.mib, arguments[2], found.mib, arguments[3]);
    // Only a GPU's is compared.
    bool fits = expected.mib <= 0 || found.mib <= MOST_MEMORY * expected.mib;
    return agree && fits && found.growth_mib <= MOST_GROWTH_MIB ? 0 : 1;
}
