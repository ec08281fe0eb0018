#include "common/neighbours.h"

#include <cmath>

#include "cpu/handler.h"
#include "cpu/kd_tree.h"

namespace jaxsparse::cpu {
namespace {

// Reads a row's place, with zeros on further axes, and says whether the row is live.
template <int kAxes>
bool Read(const Places& places, int64_t row, int64_t samples, std::array<double, kAxes>& place) {
  place = {};
  double sum = 0;
  for (int64_t i = 0; i < places.parts.cols; ++i) {
    sum += place[i] = double{places.parts.row(2 * row)[i]} + places.parts.row(2 * row + 1)[i];
  }
  return places.batch[row] >= 0 && places.batch[row] < samples && std::isfinite(sum);
}

template <int kAxes>
std::vector<KdTree<kAxes>> TreeOfEachSample(const Places& places, int64_t samples, Pool& pool) {
  std::vector<KdTree<kAxes>> trees(samples);
  std::vector<int32_t> counts(samples + 1);
  for (int32_t row = 0; row < places.batch.rows; ++row) {
    ++counts[std::min<uint32_t>(places.batch[row], samples)];
  }
  for (int64_t sample = 0; sample < samples; ++sample) trees[sample].points.reserve(counts[sample]);
  std::array<double, kAxes> place;
  for (int32_t row = 0; row < places.batch.rows; ++row) {
    if (Read<kAxes>(places, row, samples, place)) {
      trees[places.batch[row]].points.push_back({place, row});
    }
  }
  pool.For(samples, [&](int64_t sample) {
    if (!trees[sample].points.empty()) trees[sample].Build(pool);
  });
  return trees;
}

struct Candidate {
  double squared;
  int32_t row;

  bool operator<(const Candidate& other) const {
    return squared < other.squared || (squared == other.squared && row < other.row);
  }
};

template <int kAxes>
struct Search {
  const KdTree<kAxes>& tree;
  const std::array<double, kAxes>& place;
  Candidate *best, *worst;  // Sorted.

  void Visit(size_t node) const {
    if (tree.IsLeaf(node)) {
      for (int32_t p = tree.nodes[node].begin; p < tree.nodes[node].end; ++p) {
        const Candidate found{tree.Squared(tree.points[p].place, place), tree.points[p].row};
        if (!(found < *worst)) continue;
        Candidate* slot = worst;
        for (; slot > best && found < slot[-1]; --slot) *slot = slot[-1];
        *slot = found;
      }
      return;
    }
    const auto bound = [&](size_t child) {
      return Candidate{tree.Bound(child, place), tree.nodes[child].first_row};
    };
    const Candidate bounds[] = {bound(2 * node), bound(2 * node + 1)};
    const int nearer = bounds[1] < bounds[0];
    if (bounds[nearer] < *worst) Visit(2 * node + nearer);
    if (bounds[1 - nearer] < *worst) Visit(2 * node + 1 - nearer);
  }
};

template <int kAxes>
void FindNearest(const Nearest& args, Pool& pool) {
  const auto trees = TreeOfEachSample<kAxes>(args.rows, args.samples, pool);
  const double radius = args.radius[0];
  const Candidate none{radius >= 0 ? radius * radius : -1, INT32_MAX};
  // Queries go in the order of their own tree, so that each finds its nodes in the cache.
  const auto same = [](const auto& a, const auto& b) {
    return a.data == b.data && a.rows == b.rows;
  };
  const bool own =
      same(args.rows.parts, args.queries.parts) && same(args.rows.batch, args.queries.batch);
  std::vector<KdTree<kAxes>> others;
  if (!own) others = TreeOfEachSample<kAxes>(args.queries, args.samples, pool);
  pool.FillAbsent(args.index.data, args.index.size());
  pool.ForBlocks(args.squares.size(), 1 << 16, [&](int64_t begin, int64_t end) {
    std::fill(args.squares.data + begin, args.squares.data + end, 0.0f);
  });
  pool.For(args.samples, [&](int64_t sample) {
    if (trees[sample].points.empty()) return;
    const auto& queries = (own ? trees : others)[sample].points;
    pool.ForBlocks(queries.size(), 512, [&](int64_t begin, int64_t end) {
      std::vector<Candidate> best(args.index.cols);
      for (int64_t q = begin; q < end; ++q) {
        int32_t* index = args.index.row(queries[q].row);
        float* squares = args.squares.row(queries[q].row);
        __builtin_prefetch(index, 1);  // Shuffled rows lie far apart.
        __builtin_prefetch(squares, 1);
        std::fill(best.begin(), best.end(), none);
        Search<kAxes>{trees[sample], queries[q].place, &best.front(), &best.back()}.Visit(1);
        for (size_t i = 0; i < best.size() && best[i].row != INT32_MAX; ++i) {
          index[i] = best[i].row;
          squares[i] = best[i].squared;
        }
      }
    });
  });
}

// Each node knows its point that is farthest from the chosen ones, so a new one visits only the
// nodes that it can come nearer to.
template <int kAxes>
class Sampler {
 public:
  explicit Sampler(const KdTree<kAxes>& tree)
      : tree_(tree), gaps_(tree.points.size(), INFINITY), farthest_(tree.nodes.size()) {
    Update(1, -1);
  }

  int32_t Next() {
    const int32_t chosen = farthest_[1];
    Update(1, chosen);
    return tree_.points[chosen].row;
  }

 private:
  int32_t Farther(int32_t a, int32_t b) const {
    return Candidate{-gaps_[a], tree_.points[a].row} < Candidate{-gaps_[b], tree_.points[b].row}
               ? a
               : b;
  }

  // With no chosen point, it fills in every node.
  void Update(size_t node, int32_t chosen) {
    const int32_t begin = tree_.nodes[node].begin, end = tree_.nodes[node].end;
    const auto& place = tree_.points[std::max(chosen, 0)].place;
    const bool elsewhere = chosen >= 0 && (chosen < begin || chosen >= end);
    if (elsewhere && tree_.Bound(node, place) >= gaps_[farthest_[node]]) return;
    if (!tree_.IsLeaf(node)) {
      Update(2 * node, chosen);
      Update(2 * node + 1, chosen);
      farthest_[node] = Farther(farthest_[2 * node], farthest_[2 * node + 1]);
      return;
    }
    farthest_[node] = begin;
    for (int32_t p = begin; p < end; ++p) {
      if (chosen >= 0) {
        gaps_[p] =
            p == chosen ? -1 : std::min(gaps_[p], tree_.Squared(tree_.points[p].place, place));
      }
      farthest_[node] = Farther(p, farthest_[node]);
    }
  }

  const KdTree<kAxes>& tree_;
  std::vector<double> gaps_;  // Squared; -1 for a chosen point.
  std::vector<int32_t> farthest_;
};

template <int kAxes>
void FindFarthest(const Farthest& args, Pool& pool) {
  const auto trees = TreeOfEachSample<kAxes>(args.rows, args.index.rows, pool);
  pool.FillAbsent(args.index.data, args.index.size());
  pool.For(args.index.rows, [&](int64_t sample) {
    const int64_t count = std::min<int64_t>(args.index.cols, trees[sample].points.size());
    if (count == 0) return;
    Sampler<kAxes> sampler(trees[sample]);
    std::generate_n(args.index.row(sample), count, [&] { return sampler.Next(); });
  });
}

void RunNearest(const Nearest& args, Pool& pool) {
  (args.rows.parts.cols > 3 ? FindNearest<4> : FindNearest<3>)(args, pool);
}

void RunFarthest(const Farthest& args, Pool& pool) {
  (args.rows.parts.cols > 3 ? FindFarthest<4> : FindFarthest<3>)(args, pool);
}

const Register<Nearest, RunNearest> nearest("nearest");
const Register<Farthest, RunFarthest> farthest("farthest");

}  // namespace
}  // namespace jaxsparse::cpu
