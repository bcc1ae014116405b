#include "plan.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>

#include "../core/columns.h"

namespace gla::cuda {
namespace {

static_assert(kBeamLimit == kMaxBeam);
constexpr int kMaxPhotos = 256;

int padded(int count, int unit) { return ceil_div(count, unit) * unit; }
int panels_of(const ColumnOrder& order) { return static_cast<int>(order.size()) / kPanel; }
size_t weight_bytes(bool half) { return half ? 2 : 4; }

ColumnOrder joined(ColumnOrder first, const ColumnOrder& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <typename T>
T* allocate(Memory memory, size_t count, const T* initial = nullptr) {
  void* address = memory.allocate(memory.owner, count * sizeof(T), initial);
  if (!address) throw std::runtime_error("out of GPU memory");
  return static_cast<T*>(address);
}

template <typename T>
T* upload(Memory memory, const std::vector<T>& values) {
  return allocate(memory, values.size(), values.data());
}

Operand allocate_operand(Memory memory, bool half, int rows, int width) {
  const int depth = padded(width, kDepthStep);
  return {allocate<char>(memory, weight_bytes(half) * padded(rows, kManyRows) * depth), depth};
}

using IndexOf = Index (*)(bool half, int depth, int row, int k);

// Rows of `source` [., width], in `order`, to where `index_of` puts them.
template <IndexOf index_of, typename Weight>
void* pack_as(Memory memory, const void* source, int width, const ColumnOrder& order) {
  const int depth = padded(width, kDepthStep);
  std::vector<Weight> packed(order.size() * depth);
  for (int row = 0; row < static_cast<int>(order.size()); ++row) {
    if (order[row] < 0) continue;
    const Weight* values = static_cast<const Weight*>(source) + Index{order[row]} * width;
    for (int k = 0; k < width; ++k)
      packed[index_of(sizeof(Weight) == 2, depth, row, k)] = values[k];
  }
  return upload(memory, packed);
}

template <IndexOf index_of>
void* pack(Memory memory, bool half, const void* source, int width, const ColumnOrder& order) {
  return (half ? pack_as<index_of, uint16_t> : pack_as<index_of, float>)(memory, source, width,
                                                                         order);
}

template <typename Arguments>
Launch launch(const std::string& kernel, int grid_x, int grid_y, int threads,
              const Arguments& arguments) {
  Launch made = {{}, grid_x, grid_y, threads, sizeof arguments, {}};
  static_assert(sizeof arguments <= sizeof made.arguments);
  std::snprintf(made.kernel, sizeof made.kernel, "gla_%s", kernel.c_str());
  std::memcpy(made.arguments, &arguments, sizeof arguments);
  return made;
}

template <typename Arguments>
Launch tiled(const std::string& kernel, bool half, int panels, int rows,
             const Arguments& arguments) {
  const bool few = rows <= 3 * kFewRows;
  const std::string name = kernel + (half ? "_fp16" : "_fp32") + (few ? "_few" : "_many");
  return launch(name, panels, ceil_div(rows, few ? kFewRows : kManyRows), kTileThreads, arguments);
}

Launch product(bool half, const ProductArguments& p) {
  return tiled("product", half, ceil_div(p.float_columns + p.next.depth, kPanel), p.rows, p);
}

}  // namespace

Model::Model(const Shape& shape, const FoldedWeights& weights, const Tokens& tokens,
             bool dependent_launch, Memory memory, Memory scratch)
    : shape_(shape) {
  validate(shape, tokens);
  const bool half = weights.half;
  const int words = shape.words, hidden = shape.hidden_width, attention = shape.attention_width;
  const ColumnOrder gates = gate_order(kUnits, 0, hidden);
  const ColumnOrder keys = plain_order(kUnits, 0, attention);
  const ColumnOrder logits = plain_order(kUnits, 0, words);
  const auto matrix = [&](const void* source, int width, const ColumnOrder& order) {
    return pack<weight_index>(memory, half, source, width, order);
  };

  from_features_.weights =
      matrix(weights.from_features, shape.feature_width,
             joined(keys, plain_order(kUnits, attention, shape.context_width)));
  from_features_.float_columns = static_cast<int>(keys.size());
  from_features_.bias = upload(memory, reorder(weights.keys_bias, keys));
  from_features_.rows_per_photo = shape.features;
  context_gates_.weights =
      matrix(weights.context_gates, shape.context_width ? shape.context_width : shape.feature_width,
             gates);
  context_gates_.float_columns = static_cast<int>(gates.size());
  context_gates_.bias = upload(memory, reorder(weights.context_gates_bias, gates));

  ProductArguments table{};
  table.weights =
      pack<weight_index>(scratch, half, weights.word_gates, shape.embedding_width, gates);
  table.inputs = {pack<input_index>(scratch, half, weights.embedding, shape.embedding_width,
                                    plain_order(kManyRows / 4, 0, words)),
                  padded(shape.embedding_width, kDepthStep)};
  table.rows = words;
  table.float_columns = static_cast<int>(gates.size());
  table.bias = upload(scratch, reorder(weights.word_gates_bias, gates));
  table.floats = allocate<float>(memory, words * gates.size());
  load_plan_ = {product(half, table)};

  std::vector<WordMask> never_said(panels_of(logits));
  for (int word = 0; word < panels_of(logits) * kPanel; ++word) {
    never_said[word / kPanel] |= WordMask{word >= words || tokens.banned[word]} << word % kPanel;
  }
  StepArguments& s = constants_;
  s.half = half;
  s.words = words;
  s.features = shape.features;
  s.feature_width = shape.feature_width;
  s.attention_width = attention;
  s.first_visible = shape.attends_to == AttendsTo::kLocal ? 1 : 0;
  s.last_visible = shape.attends_to == AttendsTo::kGlobal ? 0 : shape.features - 1;
  s.word_panels = panels_of(logits);
  s.gate_panels = panels_of(gates);
  s.query_panels = panels_of(keys);
  s.start_token = tokens.start;
  s.end_token = tokens.end;
  s.prefetches = dependent_launch;
  s.never_said = upload(memory, never_said);
  s.word_gates = table.floats;
  s.from_layer1 =
      matrix(weights.from_layer1, hidden, joined(gates, gate_order(kUnits, 4 * hidden, hidden)));
  s.from_layer2 = matrix(weights.from_layer2, hidden,
                         joined(joined(logits, gate_order(kUnits, words, hidden)),
                                plain_order(kUnits, words + 4 * hidden, attention)));
  s.logits_bias = upload(memory, reorder(weights.logits_bias, logits, -INFINITY));
  s.attention_score = allocate(memory, attention, weights.attention_score);
}

Workspace::Workspace(const Model& model, int photos, int beam, int steps, Memory memory)
    : shape_(model.shape_),
      photos_(photos),
      beam_(beam),
      steps_(steps),
      arguments_(model.constants_),
      from_features_(model.from_features_),
      context_gates_(model.context_gates_) {
  validate(SearchOptions{beam, 0, steps});
  if (photos < 1 || photos > kMaxPhotos) throw std::invalid_argument("a batch is 1 to 256 photos");
  StepArguments& s = arguments_;
  const int feature_rows = photos * s.features;
  const size_t rows = photos * beam, gates = s.gate_panels * kPanel,
               queries = s.query_panels * kPanel;

  s.feature_rows = allocate_operand(memory, s.half, feature_rows, s.feature_width);
  s.visible = allocate<int>(memory, feature_rows);
  s.is_finite = allocate<int>(memory, photos);
  s.keys = allocate<float>(memory, feature_rows * queries);
  s.values = allocate<float>(memory, feature_rows * gates);
  s.row_counts = allocate<int>(memory, steps + 1);
  s.rows = allocate<Row>(memory, rows);
  s.h1 = allocate_operand(memory, s.half, photos * beam, shape_.hidden_width);
  s.h2 = allocate_operand(memory, s.half, photos * beam, shape_.hidden_width);
  s.c1 = allocate<float>(memory, 2 * rows * s.gate_panels * kUnits);
  s.c2 = allocate<float>(memory, 2 * rows * s.gate_panels * kUnits);
  s.recurrent1 = allocate<float>(memory, rows * gates);
  s.recurrent2 = allocate<float>(memory, rows * gates);
  s.queries = allocate<float>(memory, rows * queries);
  s.attention = allocate<float>(memory, steps * rows * s.features);
  s.banned = allocate<WordMask>(memory, s.word_panels);
  s.repeats = allocate<WordMask>(memory, rows * s.word_panels);
  s.history = allocate<int>(memory, 2 * rows * steps);
  s.softmax = allocate<Softmax>(memory, rows * s.word_panels);
  s.candidates = allocate<Candidate>(memory, rows * s.word_panels * beam);
  s.slots = allocate<Slot>(memory, rows);
  s.nodes = allocate<Node>(memory, steps * rows);

  from_features_.inputs = context_gates_.inputs = s.feature_rows;
  from_features_.floats = s.keys;
  from_features_.is_finite = s.is_finite;
  context_gates_.floats = s.values;
  if (shape_.context_width) {
    from_features_.next = context_gates_.inputs =
        allocate_operand(memory, s.half, feature_rows, shape_.context_width);
  }
}

Plan Workspace::search(const Photos& photos, const SearchOptions& options, const int32_t* banned,
                       const Beams& beams) const {
  StepArguments s = arguments_;
  s.banned_words = banned;
  s.final_scores = beams.scores;
  s.final_lengths = beams.lengths;
  s.final_tokens = beams.tokens;
  s.final_attention = beams.attention;
  s.final_word_scores = beams.word_scores;
  return plan(s, photos, options);
}

Plan Workspace::teacher_force(const Photos& photos, const Forcing& forcing) const {
  StepArguments s = arguments_;
  s.forced_words = forcing.words;
  s.forced_log_probabilities = forcing.log_probabilities;
  s.final_attention = forcing.attention;
  return plan(s, photos, {1, 0, forcing.length});
}

Plan Workspace::plan(StepArguments s, const Photos& photos, const SearchOptions& options) const {
  validate(options, shape_);
  if (photos.count < 1 || photos.count > photos_ || options.beam > beam_ ||
      options.max_length > steps_) {
    throw std::invalid_argument("the search does not fit its workspace");
  }
  const int rows = photos.count * options.beam;
  s.photos = photos.count;
  s.beam = options.beam;
  s.min_length = options.min_length;
  s.max_length = options.max_length;
  s.ngram_size = options.no_repeat_ngram_size;
  s.banned_count = options.banned_count;
  s.input_features = photos.features;
  s.input_mask = photos.mask;

  Plan plan = {launch("reset", 1, 1, kTileThreads, s),
               launch("load_features", s.photos * s.features, 1, kTileThreads, s)};
  for (ProductArguments prepare : {from_features_, context_gates_}) {
    prepare.rows = s.photos * s.features;
    plan.push_back(product(s.half, prepare));
  }
  plan.push_back(launch("start", s.photos, 1, kPhotoThreads, s));

  for (s.step = 0; s.step < s.max_length; ++s.step) {
    const int most_rows = s.step == 0 ? s.photos : rows;
    // The last step skips what only a next one reads.
    const int has_next = s.step + 1 < s.max_length;
    s.prefix_word = s.step < options.prefix_length ? options.prefix[s.step] : -1;
    plan.push_back(tiled("attention_lstm", s.half, (1 + has_next) * s.gate_panels, most_rows, s));
    plan.push_back(tiled("vocabulary", s.half,
                         s.word_panels + has_next * (s.gate_panels + s.query_panels), most_rows,
                         s));
    plan.push_back(launch(s.forced_words ? "force" : "select", s.photos, 1, kPhotoThreads, s));
  }
  if (!s.forced_words) plan.push_back(launch("backtrack", s.photos, 1, kPhotoThreads, s));
  return plan;
}

}  // namespace gla::cuda
