#include "library/support.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/parallel/row_exchange.hpp"

namespace posterium::tests {
namespace {

TEST(RandomPermutation, IsABijectionAtAnySize) {
  for (const Index size : {1, 2, 3, 16, 17, 1000}) {
    std::vector<Index> permuted_indices = list_indices({0, size});
    std::ranges::transform(permuted_indices, permuted_indices.begin(),
                           RandomPermutation(size, Random(size, RandomStream::subset)));
    std::ranges::sort(permuted_indices);
    EXPECT_EQ(permuted_indices, list_indices({0, size}));
  }
}

TEST(Threads, ParallelForPropagatesAnException) {
  const auto throw_on_one_item = [](Index item, int) {
    if (item == 7) throw_input_error("item {}", item);
  };
  EXPECT_EQ(capture_error([&] { parallel_for(20, throw_on_one_item); }), "item 7");
}

TEST(Communicator, PropagatesOneRanksErrorToAllRanks) {
  const auto throw_on_last_rank = [] {
    if (get_comm().rank() == get_comm().size() - 1) throw_input_error("the last rank failed");
  };
  EXPECT_EQ(capture_error([&] { get_comm().run_collectively(throw_on_last_rank); }), "the last rank failed");
}

TEST(RowExchange, ReturnsRowsInTheOriginalOrder) {
  const Matrix rows = sample_uniform(10 + get_comm().rank(), 3, get_comm().rank());
  std::vector<int> destinations;
  for (const double value : rows.col(0)) destinations.push_back(static_cast<int>(value * get_comm().size()));
  const parallel::RowExchange exchange(get_comm(), destinations);
  const Matrix received_rows = exchange.send_rows(rows);
  for (const double value : received_rows.col(0))
    EXPECT_EQ(static_cast<int>(value * get_comm().size()), get_comm().rank());
  EXPECT_TRUE(is_close(exchange.return_rows(received_rows), rows, 0));
}

TEST(RowExchange, RedistributionPreservesRowOrder) {
  const Matrix global_rows = sample_uniform(23, 2, 0);
  const Matrix redistributed = parallel::redistribute_rows(get_comm(), get_local_rows(global_rows),
                                                           get_comm().rank() == get_comm().size() - 1 ? 23 : 0);
  EXPECT_TRUE(is_close(gather_rows(redistributed), global_rows, 0));
}

}  // namespace
}  // namespace posterium::tests
