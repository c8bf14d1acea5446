/* Intel's tile instructions in plain C, after their description in the Software Developer's Manual.
 * What the processor would refuse aborts the process. */

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "AMX: not %s\n", #condition), abort()))

static _Thread_local struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} config;
static _Thread_local union {
    int8_t s8[16][64];
    uint8_t u8[16][64];
    uint16_t bf16[16][32];
    int32_t i32[16][16];
    float f32[16][16];
} tiles[8];
_Atomic int64_t amx_configurations, amx_products;

int amx_is_configured(void) { return config.palette; }

static int rows_of(uint8_t tile) {
    REQUIRE(config.palette == 1 && tile < 8 && config.rows[tile] > 0);
    return config.rows[tile];
}

void amx_ldtilecfg(const void *address) {
    memcpy(&config, address, 64);
    REQUIRE(config.palette == 1 && config.start_row == 0);
    for (int n = 0; n < 14; n++) REQUIRE(config.reserved[n] == 0);
    for (int tile = 0; tile < 16; tile++) {
        REQUIRE(config.rows[tile] <= (tile < 8 ? 16 : 0) && config.bytes[tile] <= 64);
        REQUIRE(!config.rows[tile] == !config.bytes[tile] && config.bytes[tile] % 4 == 0);
    }
    memset(tiles, 0, sizeof tiles);
    amx_configurations++;
}

void amx_tilerelease(void) { memset(&config, 0, sizeof config); }

void amx_tilezero(uint8_t tile) {
    rows_of(tile);
    memset(&tiles[tile], 0, sizeof *tiles);
}

void amx_tileloadd64(uint8_t tile, const char *address, int64_t stride) {
    for (int row = 0; row < rows_of(tile); row++) memcpy(tiles[tile].u8[row], address + row * stride, config.bytes[tile]);
}

void amx_tilestored64(uint8_t tile, char *address, int64_t stride) {
    for (int row = 0; row < rows_of(tile); row++) memcpy(address + row * stride, tiles[tile].u8[row], config.bytes[tile]);
}

static void check_shapes(uint8_t c, uint8_t a, uint8_t b) {
    REQUIRE(c != a && c != b && a != b);
    REQUIRE(rows_of(c) == rows_of(a) && config.bytes[a] == 4 * rows_of(b) && config.bytes[b] == config.bytes[c]);
    amx_products++;
}

void amx_tdpbsud(uint8_t c, uint8_t a, uint8_t b) {
    check_shapes(c, a, b);
    for (int m = 0; m < config.rows[c]; m++)
        for (int n = 0; n < config.bytes[c] / 4; n++)
            for (int k = 0; k < config.bytes[a]; k++)
                tiles[c].i32[m][n] += tiles[a].s8[m][k] * tiles[b].u8[k / 4][4 * n + k % 4];
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float widened(uint16_t bits) {
    return flushed((union { uint32_t bits; float value; }){(uint32_t)bits << 16}.value);
}

/* Even and odd inputs have sums of their own, which meet at the end. */
void amx_tdpbf16ps(uint8_t c, uint8_t a, uint8_t b) {
    check_shapes(c, a, b);
    for (int m = 0; m < config.rows[c]; m++)
        for (int n = 0; n < config.bytes[c] / 4; n++) {
            float sums[2] = {0, 0};
            for (int k = 0; k < config.bytes[a] / 2; k++) {
                float x = widened(tiles[a].bf16[m][k]), y = widened(tiles[b].bf16[k / 2][2 * n + k % 2]);
                sums[k % 2] = flushed(fmaf(x, y, sums[k % 2]));
            }
            tiles[c].f32[m][n] = flushed(flushed(tiles[c].f32[m][n]) + flushed(sums[0] + sums[1]));
        }
}

/* The AVX-512 instructions that LLVM cannot spell with narrower ones. The result replaces the first operand. */

void amx_vpdpbusd_512(int32_t *sums, const uint8_t *u, const int8_t *s) {
    for (int n = 0; n < 64; n++) sums[n / 4] += u[n] * s[n];
}

void amx_dpbf16ps_512(float *sums, const uint16_t *x, const uint16_t *y) {
    for (int n = 31; n >= 0; n--) sums[n / 2] = flushed(fmaf(widened(x[n]), widened(y[n]), flushed(sums[n / 2])));
}

void amx_pshuf_b_512(uint8_t *bytes, const uint8_t *picks) {
    uint8_t table[64];
    memcpy(table, bytes, 64);
    for (int n = 0; n < 64; n++) bytes[n] = picks[n] & 0x80 ? 0 : table[n / 16 * 16 + picks[n] % 16];
}

#define PERMUTE(name, type, count)                                                   \
    void name(type *low, const type *picks, const type *high) {                      \
        type table[2 * count];                                                       \
        memcpy(table, low, 64), memcpy(table + count, high, 64);                     \
        for (int n = 0; n < count; n++) low[n] = table[picks[n] % (2 * count)];      \
    }
PERMUTE(amx_vpermi2var_hi_512, uint16_t, 32)
PERMUTE(amx_vpermi2var_d_512, uint32_t, 16)
