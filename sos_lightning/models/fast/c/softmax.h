// The softmax, and a draw from it.

// x [n] becomes exp(scale x - most), where `most` is the largest of scale x, with zeros up to the
// next multiple of LANES. Returns their sum.
INLINE float exponentiate(float *x, count n, float scale, float *most) {
    count last = (n - 1) / LANES * LANES;
    floats top = AT(x + last) = choose(first_lanes(n - last), AT(x + last), all(-INFINITY));
    for (count i = 0; i < last; i += LANES) top = larger(top, AT(x + i));
    floats sum = all(0), shift = all(*most = scale * largest(top));
    for (count i = 0; i <= last; i += LANES)
        sum += AT(x + i) = exponential(scale * AT(x + i) - shift);
    return total(sum);
}

// log sum exp of each row's first n logits.
void log_sum_exp(const float *logits, count rows, count row, count n, float *out) {
#pragma omp parallel for
    for (count r = 0; r < rows; r++) {
        float most, weights[row];
        float sum = exponentiate(memcpy(weights, logits + r * row, 4 * row), n, 1, &most);
        out[r] = most + logf(sum);
    }
}

// The logits become their gradient: d_chosen (onehot(target) - softmax). A target may lie outside.
void logit_gradients(float *logits, count rows, count row, count n, const float *normalizers,
                     const count *targets, const float *d_chosen) {
#pragma omp parallel for
    for (count r = 0; r < rows; r++) {
        float *x = logits + r * row;
        for (count i = 0; i < row; i += LANES) {
            floats chance = exponential(AT(x + i) - normalizers[r]);
            AT(x + i) = -d_chosen[r] * choose(first_lanes(n - i), chance, all(0));
        }
        if (0 <= targets[r] && targets[r] < n) x[targets[r]] += d_chosen[r];
    }
}

// From each row's first n logits, the token at which the cumulative distribution passes the row's
// uniform number, or with no such numbers the likeliest. Also its log-probability, and the entropy.
void draw(const float *logits, count rows, count row, count n, const float *uniforms,
          count *tokens, float *logprobs, float *entropies) {
#pragma omp parallel
    {
        float *weights = scratch(row), most;
#pragma omp for nowait
        for (count r = 0; r < rows; r++) {
            const float *x = logits + r * row;
            memcpy(weights, x, 4 * row);
            float sum = exponentiate(weights, n, 1, &most);
            floats weighted = all(0);
            for (count i = 0; i < n; i += LANES) weighted += AT(weights + i) * (AT(x + i) - most);

            count token = 0;
            if (uniforms) {
                double left = (double)uniforms[r] * sum, some;
                while (token + LANES < n && (some = total(AT(weights + token))) < left)
                    left -= some, token += LANES;
                while (token + 1 < n && weights[token] < left) left -= weights[token++];
                while (token && weights[token] == 0) token--;  // rounding carried it past the end
            } else {
                while (token + 1 < n && x[token] != most) token++;
            }
            tokens[r] = token;
            logprobs[r] = x[token] - most - logf(sum);
            entropies[r] = logf(sum) - total(weighted) / sum;
        }
        free(weights);
    }
}
