// How operators refuse, and the checks that they share.
#pragma once

#include <new>
#include <utility>

#include "ops/caller.h"

namespace gg {

struct Refusal {
    gg_status status;
    std::string message;
};

std::string text_of(double number);
inline std::string text_of(int64_t number) { return std::to_string(number); }
inline std::string text_of(int number) { return std::to_string(number); }
inline std::string text_of(std::string text) { return text; }
inline std::string text_of(const char* text) { return text; }
inline std::string text_of(Shape shape) { return shape.text(); }
std::string text_of(gg_type type);

// The message is the parts in a row. Python starts it with the function's name.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(gg_status status, Parts... parts) {
    std::string message;
    ((message += text_of(std::move(parts))), ...);
    throw Refusal{status, message};
}

// Runs an operator, and turns a refusal into a status.
template <auto kOperator, class... Parameters>
gg_status guarded(Caller& caller, Parameters... arguments) {
    try {
        kOperator(caller, arguments...);
        return GG_OK;
    } catch (Refusal& refusal) {
        caller.error.swap(refusal.message);
        return refusal.status;
    } catch (const std::bad_alloc&) {
        return GG_ERROR_MEMORY;
    } catch (const Interruption&) {
        return GG_ERROR_ARGUMENT;  // the caller knows better
    }
}

// An argument that was left out passes these two.
inline void require_type(const char* name, const View& view, TypeSet types) {
    if (view.present() && !is_in(view.type, types)) {
        refuse(GG_ERROR_TYPE, name, " is ", view.type, "; expected ", types.description);
    }
}
// One axis of a compute type. `source` says where `length` comes from.
void require_vector(const char* name, const View& view, int64_t length, const char* source);

// At least one axis.
void require_rows(const char* name, const View& view);

// The option, rounded once.
float finite_float32(const char* name, double option);

// Refuses two shapes that don't broadcast together.
OwnedShape broadcast(const char* a_name, Shape a, const char* b_name, Shape b);

}  // namespace gg
