// Runs one model on two of llama.cpp's devices, and compares their logits after a prefill and after each
// of some decoding steps.
//
//   cc logits.c -I llama.cpp/include -I llama.cpp/ggml/include -L BIN -lllama -lggml -lggml-base -o BIN/logits
//   logits MODEL.gguf CUDA0 QGEMM0 [PROMPT_TOKENS]

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

// llama-bench feeds its tokens the same way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// Enough for a graph to be run, captured and replayed.
enum { STEPS = 8 };
// Rounding adds up over the layers, but logits that are simply wrong give about 2.
static const double MOST_NMSE = 0.05;

static void require(bool condition, const char *problem) {
    if (!condition) {
        fprintf(stderr, "logits: %s\n", problem);
        exit(2);
    }
}

// A row of `*vocabulary` logits for the prefill, and one for each step.
static float *run(const char *path, const char *device, int prompt, int *vocabulary) {
    ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name(device), NULL};
    require(devices[0], "there is no such device");
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = devices;
    struct llama_model *model = llama_model_load_from_file(path, loading);
    require(model, "can't load the model");

    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = prompt + STEPS;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    struct llama_context *context = llama_init_from_model(model, running);
    require(context, "can't make a context");

    *vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    llama_token *tokens = calloc(prompt + STEPS, sizeof *tokens);
    float *logits = calloc((1 + STEPS) * *vocabulary, sizeof *logits);
    require(tokens && logits, "out of memory");
    for (int i = 0; i < prompt + STEPS; i++) tokens[i] = (i + 1) * 7919 % *vocabulary;
    for (int step = 0; step <= STEPS; step++) {
        llama_batch batch = step ? llama_batch_get_one(tokens + prompt + step - 1, 1) : llama_batch_get_one(tokens, prompt);
        require(llama_decode(context, batch) == 0, "can't decode");
        memcpy(logits + step * *vocabulary, llama_get_logits_ith(context, -1), *vocabulary * sizeof *logits);
    }
    free(tokens);
    llama_free(context);
    llama_model_free(model);
    return logits;
}

int main(int count, char **arguments) {
    require(count == 4 || count == 5, "give a model, two devices, and perhaps the prompt's length");
    int prompt = count == 5 ? atoi(arguments[4]) : 512, vocabulary;
    require(prompt > 0, "the prompt needs a token");
    ggml_backend_load_all();
    const float *expected = run(arguments[1], arguments[2], prompt, &vocabulary);
    const float *found = run(arguments[1], arguments[3], prompt, &vocabulary);

    bool agree = true;
    for (int step = 0; step <= STEPS; step++) {
        double error = 0, total = 0;
        for (int i = step * vocabulary; i < (step + 1) * vocabulary; i++) {
            error += (double)(found[i] - expected[i]) * (found[i] - expected[i]);
            total += (double)expected[i] * expected[i];
        }
        printf("%s %d: NMSE %.1e\n", step ? "step" : "prefill of", step ? step : prompt, error / total);
        agree &= error / total < MOST_NMSE;
    }
    return agree ? 0 : 1;
}
