// Matrix products. Each entry is summed in one fixed order, so a row's result depends neither on
// the other rows nor on the number of threads.

enum { TILE = 96, CHUNK = 256 };  // most tokens that a thread takes at once, and sums over at once
enum { SMALL = 1 << 16 };  // numbers in a matrix that stays in a core's own cache

// Word k of row i of a left factor is at `at[i * row + k * step]`.
typedef struct { const word *at; count row, step; } Left;
// A right factor comes in panels of PANEL columns. Word k of a panel's columns is at `k * step`.
// A product of few rows waits for memory, so it fetches the words that lie `ahead` as it goes.
typedef struct { const word *at; count panel, step, ahead; } Right;
typedef struct { float *at; count row; } Sums;

INLINE Left by_rows(const word *at, count depth) { return (Left){at, depth, 1}; }
INLINE Right in_panels(const word *at, count depth) { return (Right){at, depth * PANEL, PANEL}; }
static const Sums ZERO = {0, 0};

INLINE void multiply_rows(const int rows, count i, count j, count depth, Left a, Right b,
                          Sums start, Sums out) {
    floats sums[ROWS][2];
    const word *left = a.at + i * a.row, *right = b.at + j / PANEL * b.panel;
#pragma GCC unroll 16
    for (int s = 0; s < 2 * rows; s++)
        sums[s / 2][s % 2] =
            start.at ? AT(start.at + (i + s / 2) * start.row + j + s % 2 * LANES) : all(0);
#pragma GCC unroll 4
    for (count k = 0; k < depth; k++, left += a.step, right += b.step) {
        for (int line = 0; rows < ROWS && line < PANEL; line += 16)
            __builtin_prefetch(right + b.ahead + line, 0, 0);
        words columns[2] = {WORDS_AT(right), WORDS_AT(right + LANES)};
#pragma GCC unroll 16
        for (int s = 0; s < 2 * rows; s++)
            sums[s / 2][s % 2] =
                multiply_add(sums[s / 2][s % 2], left[s / 2 * a.row], columns[s % 2]);
    }
#pragma GCC unroll 16
    for (int s = 0; s < 2 * rows; s++)
        AT(out.at + (i + s / 2) * out.row + j + s % 2 * LANES) = sums[s / 2][s % 2];
}

// out [m, n] = start + a b, summed over `depth` words.
static void multiply(count m, count n, count depth, Left a, Right b, Sums start, Sums out) {
    for (count j = 0; j < n; j += PANEL) {
        count i = 0;
        for (; i + ROWS <= m; i += ROWS) multiply_rows(ROWS, i, j, depth, a, b, start, out);
        for (; i + 4 <= m; i += 4) multiply_rows(4, i, j, depth, a, b, start, out);
        for (; i + 2 <= m; i += 2) multiply_rows(2, i, j, depth, a, b, start, out);
        if (i < m) multiply_rows(1, i, j, depth, a, b, start, out);
    }
}

// Make x [k, n], with rows `row` apart, a right factor whose panels are `panel` apart.
static void lay_rows(const float *x, count k, count n, count row, word *to, count panel) {
    for (count i = 0; i < k; i += PACK, x += PACK * row, to += PANEL)
        for (count j = 0; j < n; j += PANEL)
            for (int lane = 0; lane < PANEL; lane += LANES)
                WORDS_AT(to + j / PANEL * panel + lane) =
                    pair(AT(x + j + lane), i + 1 < k ? AT(x + row + j + lane) : all(0));
}

// Make x [k] column j of a right factor in panels. A panel's first column clears the others.
INLINE void lay_column(const float *x, count k, count j, word *to) {
    to += j / PANEL * PANEL * k / PACK + j % PANEL;
    if (j % PANEL == 0) memset(to, 0, 4 * PANEL * k / PACK);
    for (count i = 0; i < k; i += PANEL) {
        word spare[PANEL / PACK];
        const word *some = as_words(x + i, PANEL, spare);
#pragma GCC unroll 32
        for (int w = 0; w < PANEL / PACK; w++) to[(i / PACK + w) * PANEL] = some[w];
    }
}

// out [m, n] += a^T b, for a [k, m] and b [k, n] that `lay_rows` has laid out.
static void add_outer(count m, count n, count k, Right a, Right b, Sums out) {
    for (count i = 0; i < m; i += PANEL) {
        Left columns = {a.at + i / PANEL * a.panel, 1, PANEL};
        Sums rows = {out.at + i * out.row, out.row};
        multiply(PANEL, n, round_up(k, PACK) / PACK, columns, b, rows, rows);
    }
}

// The n weights from w[first], each rounded up or down at a threshold that its place fixes.
//
// A pretrained model's weights are often bfloat16 numbers already. Rounded to the nearest, they
// would hide a small update from training, and the exported fp32 model would then have more of it.
INLINE const float *dithered(const float *w, count first, count n, float *to) {
    if (PACK == 1) return w + first;
    typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
    const uint32_t golden = 2654435769u;  // its multiples spread evenly
    bits spread = ((bits)lane_numbers() + (uint32_t)first) * golden;
    for (count i = 0; i < n; i += LANES, spread += LANES * golden)
        AT(to + i) = (floats)(((bits)AT(w + first + i) + (spread >> 16)) & 0xffff0000);
    return to;
}

// Lay out w [k, n] as the rows from `start` of a right factor that has `rows` in all.
void lay_out(const float *w, count k, count n, word *to, count start, count rows) {
#pragma omp parallel for
    for (count i = 0; i < k; i += PACK) {
        float rounded[PACK * n];
        lay_rows(dithered(w, i * n, PACK * n, rounded), PACK, n, n,
                 to + (start + i) / PACK * PANEL, rows / PACK * PANEL);
    }
}

// Lay out the rows of w [n, k] as the columns from `start` of a right factor.
void lay_out_transposed(const float *w, count n, count k, word *to, count start) {
#pragma omp parallel for
    for (count panel = 0; panel < n; panel += PANEL) {
        float rounded[k];
        for (count j = panel; j < panel + PANEL; j++)
            lay_column(dithered(w, j * k, k, rounded), k, start + j, to);
    }
}

// y [m, n] = start + x [m, k] w. The rows of `start` are `start_row` apart: 0 makes it a bias.
void product(const float *x, const word *w, count m, count n, count k, float *start,
             count start_row, float *y) {
    // Few rows are split by columns, so that each thread reads its own share of the weights.
    count threads = omp_get_max_threads(), depth = k / PACK;
    count parts = m < 2 * TILE * threads ? least(threads, n / PANEL) : 1;
    // Each thread gets as many tiles, and the tiles are of one size.
    count tiles = round_up(round_up(m, TILE) / TILE, parts == 1 ? threads : 1);
    count height = tiles ? round_up(round_up(m, tiles) / tiles, 2) : 0;
#pragma omp parallel
    {
        word *tile = scratch(TILE * depth);
#pragma omp for collapse(2) nowait
        for (count part = 0; part < parts; part++)
            for (count t = 0; t < tiles; t++) {
                count i = least(t * height, m), rows = least(height, m - i);
                count j = n / PANEL * part / parts * PANEL;
                count columns = n / PANEL * (part + 1) / parts * PANEL - j;
                multiply(rows, columns, depth, by_rows(as_words(x + i * k, rows * k, tile), depth),
                         in_panels(w + j * depth, depth),
                         start ? (Sums){start + i * start_row + j, start_row} : ZERO,
                         (Sums){y + i * n + j, n});
            }
        free(tile);
    }
}

// As `outer_product`. Each chunk of tokens has its own sum, so a thread reads only its own tokens.
static void small_outer_product(const float *a, const float *b, count tokens, count m, count n,
                                float *out) {
    const count chunks = round_up(tokens, 2 * CHUNK) / CHUNK, depth = CHUNK / PACK;
    float *sums = scratch(chunks * m * n);
#pragma omp parallel
    {
        word *left = scratch(depth * m), *right = scratch(depth * n);
#pragma omp for
        for (count chunk = 0; chunk < chunks; chunk++) {
            count first = tokens * chunk / chunks, k = tokens * (chunk + 1) / chunks - first;
            lay_rows(a + first * m, k, m, m, left, depth * PANEL);
            lay_rows(b + first * n, k, n, n, right, depth * PANEL);
            memset(sums + chunk * m * n, 0, 4 * m * n);
            add_outer(m, n, k, in_panels(left, depth), in_panels(right, depth),
                      (Sums){sums + chunk * m * n, n});
        }
#pragma omp for nowait
        for (count i = 0; i < m * n; i += LANES) {
            floats sum = all(0);
            for (count chunk = 0; chunk < chunks; chunk++) sum += AT(sums + chunk * m * n + i);
            AT(out + i) = sum;
        }
        free(left), free(right);
    }
    free(sums);
}

// out [m, n] = a^T b, for a [tokens, m] and b [tokens, n]: a weight's gradient.
void outer_product(const float *a, const float *b, count tokens, count m, count n, float *out) {
    if (m * n <= SMALL) return small_outer_product(a, b, tokens, m, n, out);
    const count depth = CHUNK / PACK, panel = depth * PANEL;
    word *left = scratch(depth * m), *right = scratch(depth * n);
    if (tokens == 0) memset(out, 0, 4 * m * n);
#pragma omp parallel
    for (count first = 0; first < tokens; first += CHUNK) {
        count k = least(CHUNK, tokens - first);
#pragma omp for
        for (count t = 0; t < k; t += 16) {
            lay_rows(a + (first + t) * m, least(16, k - t), m, m, left + t / PACK * PANEL, panel);
            lay_rows(b + (first + t) * n, least(16, k - t), n, n, right + t / PACK * PANEL, panel);
        }
#pragma omp for
        for (count i = 0; i < m; i += PANEL) {
            if (first == 0) memset(out + i * n, 0, 4 * PANEL * n);
            add_outer(PANEL, n, k, in_panels(left + i * depth, depth), in_panels(right, depth),
                      (Sums){out + i * n, n});
        }
    }
    free(left), free(right);
}
