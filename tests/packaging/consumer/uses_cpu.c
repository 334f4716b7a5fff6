#include <gg/cpu.h>
#include <stdio.h>

int main(void) {
    const float values[4] = {1.0f, 2.0f, 20.0f, 100.0f};
    const int64_t second_row = 1;
    gg_fp16_t table[4];
    float row[2];

    gg_cpu_fp32_to_fp16(values, table, 4);
    const gg_status status = gg_cpu_get_rows(table, GG_TYPE_F16, 2, 2, 2 * sizeof table[0],
                                             &second_row, row, GG_TYPE_F32, 1);
    if (status != GG_OK) return 1;
    gg_cpu_gelu_f32(row, row, 2);

    printf("%s: %g %g\n", gg_cpu_isa(), row[0], row[1]);
    /* The call into base shows that linking gg::cpu brings gg::base with it. */
    return row[0] == 20.0f && row[1] == 100.0f && gg_fp16_to_fp32(table[1]) == 2.0f ? 0 : 1;
}
