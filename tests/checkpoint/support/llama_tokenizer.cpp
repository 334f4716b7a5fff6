// Splits texts with a GGUF's vocabulary. Reads a text in hex on each line, and prints its ids.

#include <llama.h>

#include <iostream>
#include <string>
#include <vector>

int main(int, char** arguments) {
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    llama_model_params settings = llama_model_default_params();
    ggml_backend_dev_t no_devices[] = {nullptr};
    settings.devices = no_devices;
    settings.vocab_only = true;
    llama_model* model = llama_model_load_from_file(arguments[1], settings);
    if (model == nullptr) return 1;
    for (std::string hex; std::getline(std::cin, hex);) {
        std::string text;
        for (size_t at = 0; at < hex.size(); at += 2) {
            text += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
        }
        std::vector<llama_token> ids(4 * text.size() + 8);
        ids.resize(llama_tokenize(llama_model_get_vocab(model), text.data(),
                                  static_cast<int>(text.size()), ids.data(),
                                  static_cast<int>(ids.size()), true, true));
        for (const llama_token id : ids) std::cout << id << ' ';
        std::cout << '\n';
    }
    llama_model_free(model);
}
