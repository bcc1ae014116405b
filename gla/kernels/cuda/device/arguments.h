// What the launch plan and the kernels agree on. NVRTC compiles it, so it includes nothing.
#pragma once

#ifdef __CUDACC__
#define GLA_SHARED_FUNCTION __host__ __device__ inline
#else
#define GLA_SHARED_FUNCTION inline
#endif

namespace gla::cuda {

using Index = long long;
using WordMask = unsigned long long;  // a bit for each word of a panel

constexpr int kUnits = 16;  // LSTM units of a gate panel
constexpr int kPanel = 4 * kUnits;
constexpr int kDepthStep = 32;  // inputs are padded with zeros to a multiple of this
constexpr int kFewRows = 16;    // rows of a block, in the tiling that is bound by memory
constexpr int kManyRows = 128;  // and in the one that is bound by arithmetic
constexpr int kTileThreads = 256;
constexpr int kPhotoThreads = 512;
constexpr int kBeamLimit = 16;

// Both operands of a product are stored in the order in which a warp reads them, 16 bytes a lane.
// In fp16 that is the fragment order of mma.m16n8k16, with weights as A and activations as B.
GLA_SHARED_FUNCTION Index weight_index(bool half, int depth, int column, int k) {
  const Index panel = Index{column / kPanel} * depth * kPanel;
  column %= kPanel;
  if (!half) return panel + (k / 4 * kPanel + column) * 4 + k % 4;
  const int fragment = k / 16 * 4 + column / 16, lane = column % 8 * 4 + k % 8 / 2;
  return panel + (fragment * 32 + lane) * 8 + k % 16 / 8 * 4 + column % 16 / 8 * 2 + k % 2;
}

GLA_SHARED_FUNCTION Index input_index(bool half, int depth, int row, int k) {
  if (!half) return Index{row} * depth + k;
  const int lane = row % 8 * 4 + k % 8 / 2;
  return Index{row / 8} * 8 * depth + (k / 32 * 32 + lane) * 8 + k % 32 / 8 * 2 + k % 2;
}

struct Operand {
  void* data;  // rows are padded to a multiple of kManyRows
  int depth;
};

// Outside the loop: the word table, and each photo's keys and gate values.
struct ProductArguments {
  const void* weights;
  Operand inputs;
  int rows;
  int float_columns;  // these go to `floats` with their bias, and the rest to `next`
  const float* bias;
  float* floats;  // [rows, float_columns]
  Operand next;
  int rows_per_photo;
  int* is_finite;  // [B] cleared if `next` overflows
};

// One open hypothesis. Finished ones and empty slots have no row, and cost nothing.
struct Row {
  int photo;
  int parent;  // its row in the step before, or -1 for the zero state
};

struct alignas(8) Candidate {
  float value;
  int index;
};

struct alignas(8) Softmax {
  float largest;
  float sum;  // of exp(logit - largest)
};

struct Slot {
  float score;  // minus infinity if empty
  int row;      // in the coming step; -1 if finished or empty
  int attention_row;
  int length;
  int node;  // of its last word, or -1
};

// Hypotheses share their beginnings, so each is the newest node of a tree.
struct Node {
  int before;
  int word;
  float log_probability;
  int attention_row;  // of the weights that chose the word
};

// Every kernel of a search takes all of this. R is B * K; widths of tables are padded to panels.
struct StepArguments {
  int half;
  int words, features, feature_width, attention_width;
  int first_visible, last_visible;  // the feature rows that this variant attends to
  int word_panels, gate_panels, query_panels;
  int start_token, end_token;
  const WordMask* never_said;    // [word_panels] special tokens and padding
  const float* word_gates;       // [V, gates]
  const void* from_layer1;       // layer 2's input, then layer 1's recurrence
  const void* from_layer2;       // logits, layer 2's recurrence, the query
  const float* logits_bias;      // minus infinity in the padding
  const float* attention_score;  // [A]

  int photos, beam, min_length, max_length, step;
  int ngram_size;   // that may not repeat; 0 is off
  int prefix_word;  // the only word allowed in this step, or -1
  int banned_count;
  int prefetches;  // the launch may begin before the one ahead of it has ended
  const int* banned_words;
  const float* input_features;      // [B, F, D]
  const unsigned char* input_mask;  // [B, F]

  Operand feature_rows;  // [B * F, D]
  int* visible;          // [B, F]
  int* is_finite;        // [B]
  float* keys;           // [B * F, queries]
  float* values;         // [B * F, gates]
  int* row_counts;       // [T + 1]
  Row* rows;             // [R]
  Operand h1, h2;        // [R, H]
  float* c1;             // [2, R, units] by the step's parity, since rows are read by parent
  float* c2;
  float* recurrent1;      // [R, gates] products of the step before
  float* recurrent2;      // [R, gates]
  float* queries;         // [R, queries]
  float* attention;       // [T, R, F] by attention_row()
  WordMask* banned;       // [word_panels] never_said and banned_words
  WordMask* repeats;      // [R, word_panels] words that would repeat an n-gram
  int* history;           // [2, R, T] each row's words so far, by the step's parity
  Softmax* softmax;       // [R, word_panels]
  Candidate* candidates;  // [R, word_panels, K]
  Slot* slots;            // [B, K]
  Node* nodes;            // [T, B, K]

  float* final_scores;  // as in gla::Beams
  int* final_lengths;
  int* final_tokens;
  float* final_attention;  // or [B, T, F] under teacher forcing
  float* final_word_scores;

  const int* forced_words;  // null in a search; else as in gla::Forcing
  float* forced_log_probabilities;
};

GLA_SHARED_FUNCTION int row_capacity(const StepArguments& s) { return s.photos * s.beam; }

}  // namespace gla::cuda
