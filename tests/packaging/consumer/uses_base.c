#include <gg/base.h>

int main(void) {
    const int right = gg_fp32_to_fp16(1.0f) == 0x3C00 && gg_bf16_to_fp32(0x4040) == 3.0f;
    return right ? 0 : 1;
}
