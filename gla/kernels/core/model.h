// The folded decoder and a search over it, as every device sees them. native.py repeats the
// structs.
#pragma once

#include <cstdint>
#include <vector>

namespace gla {

constexpr int kMaxBeam = 16;
constexpr int kMaxLength = 256;

enum class AttendsTo : int32_t { kAll = 0, kGlobal = 1, kLocal = 2 };

struct Shape {
  int32_t words;            // V
  int32_t features;         // F, rows a photo
  int32_t feature_width;    // D
  int32_t embedding_width;  // E
  int32_t hidden_width;     // H
  int32_t attention_width;  // A
  int32_t context_width;    // C, or 0 if features feed the gates directly
  AttendsTo attends_to;
};

// Matrices are row-major [outputs, inputs], in fp16 if `half` and else in fp32. Vectors are fp32.
// Gates are in the order input, forget, candidate, output.
struct FoldedWeights {
  int32_t half;
  const void* embedding;            // [V, E]
  const void* word_gates;           // [4H, E]
  const float* word_gates_bias;     // [4H]
  const void* from_features;        // [A + C, D] keys, then the embedded context
  const float* keys_bias;           // [A]
  const void* context_gates;        // [4H, C or D]
  const float* context_gates_bias;  // [4H] all of layer 2's biases, since attention sums to one
  const float* attention_score;     // [A]
  const void* from_layer1;          // [4H + 4H, H] layer 2's input, then layer 1's recurrence
  const void* from_layer2;          // [V + 4H + A, H] logits, layer 2's recurrence, the query
  const float* logits_bias;         // [V]
};

struct Tokens {
  int32_t start;
  int32_t end;
  const uint8_t* banned;  // [V]
};

struct Photos {
  int32_t count;          // B
  const float* features;  // [B, F, D]
  const uint8_t* mask;    // [B, F]
};

// All that shapes a search; gla/model/beam_search.py defines each field. The lists are on the host.
struct SearchOptions {
  int32_t beam;  // K
  int32_t min_length;
  int32_t max_length;                // T
  int32_t no_repeat_ngram_size = 0;  // 0 is off
  int32_t prefix_length = 0;
  int32_t banned_count = 0;
  const int32_t* prefix = nullptr;  // each is the only word allowed at its step, whatever is banned
  const int32_t* banned = nullptr;  // ascending; these add to Tokens::banned

  // Every number and token. Searches with equal keys may share a batch or a CUDA graph.
  std::vector<int32_t> key() const;
};

// The final beams in slot order. All slots are empty for a photo whose features are not finite.
struct Beams {
  float* scores;       // [B, K] minus infinity in an empty slot
  int32_t* lengths;    // [B, K] words, without the end token; T if cut off
  int32_t* tokens;     // [B, K, T]
  float* attention;    // [B, K, T, F]
  float* word_scores;  // [B, K, T] each token's log-probability
};

struct Forcing {
  int32_t length;            // T
  const int32_t* words;      // [B, T] each step's input
  float* log_probabilities;  // [B, T, V] out
  float* attention;          // [B, T, F] out
};

constexpr int ceil_div(int count, int unit) { return (count + unit - 1) / unit; }

// For finite values.
float float_from_half(uint16_t bits);

// Each throws std::invalid_argument, with the cause.
void validate(const Shape& shape, const Tokens& tokens);
void validate(const SearchOptions& options);
void validate(const SearchOptions& options, const Shape& shape);
void validate(const Forcing& forcing, int photos, const Shape& shape);

}  // namespace gla
