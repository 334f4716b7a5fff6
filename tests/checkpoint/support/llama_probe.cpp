// Says what llama.cpp makes of one model after another, so that tests pay for one start.
// Each request is two lines: a GGUF's path, and a text in hex. Each answer is a line of JSON.

#include <llama.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

namespace {

constexpr int kMostTokens = 512;

std::string from_hex(const std::string& hex) {
    std::string bytes;
    for (size_t at = 0; at < hex.size(); at += 2) {
        bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
    }
    return bytes;
}

void print_hex(const char* key, const void* data, size_t size) {
    std::printf("\"%s\": \"", key);
    for (size_t at = 0; at < size; ++at) {
        const unsigned char byte = static_cast<const unsigned char*>(data)[at];
        std::putchar("0123456789abcdef"[byte >> 4]);
        std::putchar("0123456789abcdef"[byte & 15]);
    }
    std::printf("\", ");
}

void print_ids(const char* key, const std::vector<llama_token>& ids) {
    print_hex(key, ids.data(), ids.size() * sizeof(llama_token));
}

std::vector<llama_token> tokenize(const llama_vocab* vocab, const std::string& text) {
    std::vector<llama_token> ids(text.size() + 2);
    ids.resize(llama_tokenize(vocab, text.data(), static_cast<int>(text.size()), ids.data(),
                              static_cast<int>(ids.size()), true, true));
    return ids;
}

void print_vocabulary(const llama_vocab* vocab, const std::vector<llama_token>& ids) {
    std::vector<llama_token> stops;
    for (llama_token id = 0; id < llama_vocab_n_tokens(vocab); ++id) {
        if (llama_vocab_is_eog(vocab, id)) stops.push_back(id);
    }
    std::string text;
    for (const llama_token id : ids) {  // piece by piece, as its tools print a reply
        char piece[256];
        text.append(piece, llama_token_to_piece(vocab, id, piece, sizeof piece, 0, true));
    }
    print_ids("ids", ids);
    print_ids("stops", stops);
    print_ids("ends", {llama_vocab_bos(vocab), llama_vocab_eos(vocab)});
    print_hex("text", text.data(), text.size());
}

// The logits after each token, or an encoder's vectors, or what the file says to pool them to.
void print_output(llama_model* model, const std::vector<llama_token>& ids) {
    llama_context_params settings = llama_context_default_params();
    const int count = std::min(static_cast<int>(ids.size()), kMostTokens);
    settings.n_ctx = settings.n_batch = settings.n_ubatch = count <= 256 ? 256 : kMostTokens;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context* context = llama_init_from_model(model, settings);
    const auto pooling = llama_pooling_type(context);
    const bool is_encoder = llama_get_memory(context) == nullptr;
    llama_set_embeddings(context, pooling != LLAMA_POOLING_TYPE_NONE || is_encoder);

    llama_batch batch = llama_batch_init(kMostTokens, 0, 1);
    batch.n_tokens = count;
    for (int at = 0; at < batch.n_tokens; ++at) {
        batch.token[at] = ids[at];
        batch.pos[at] = at;
        batch.n_seq_id[at] = 1;
        batch.seq_id[at][0] = 0;
        batch.logits[at] = 1;
    }
    if (llama_decode(context, batch) == 0) {
        const size_t tokens = llama_vocab_n_tokens(llama_model_get_vocab(model));
        const size_t width = pooling == LLAMA_POOLING_TYPE_RANK ? llama_model_n_cls_out(model)
                                                                : llama_model_n_embd(model);
        if (pooling != LLAMA_POOLING_TYPE_NONE) {
            print_hex("output", llama_get_embeddings_seq(context, 0), width * sizeof(float));
        } else if (is_encoder) {
            print_hex("output", llama_get_embeddings(context), count * width * sizeof(float));
        } else {
            print_hex("output", llama_get_logits(context), count * tokens * sizeof(float));
        }
    }
    llama_batch_free(batch);
    llama_free(context);
}

void log_errors(ggml_log_level level, const char* text, void*) {
    if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

}  // namespace

int main() {
    llama_log_set(log_errors, nullptr);
    llama_backend_init();
    ggml_backend_dev_t no_devices[] = {nullptr};
    for (std::string path, text; std::getline(std::cin, path) && std::getline(std::cin, text);) {
        llama_model_params settings = llama_model_default_params();
        settings.devices = no_devices;
        llama_model* model = llama_model_load_from_file(path.c_str(), settings);
        std::printf("{");
        if (model != nullptr) {
            const std::vector<llama_token> ids =
                tokenize(llama_model_get_vocab(model), from_hex(text));
            print_vocabulary(llama_model_get_vocab(model), ids);
            if (const char* chat = llama_model_chat_template(model, nullptr)) {
                print_hex("template", chat, std::string(chat).size());
            }
            print_output(model, ids);
            llama_model_free(model);
        }
        std::printf("\"end\": \"\"}\n");
        std::fflush(stdout);
    }
}
