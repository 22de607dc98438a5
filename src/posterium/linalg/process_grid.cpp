#include "posterium/linalg/process_grid.hpp"

#include <cmath>

#include "posterium/linalg/fortran.hpp"

namespace posterium::linalg {

std::vector<Range> CyclicAxis::list_local_ranges(Index length) const {
  std::vector<Range> ranges = split_into_chunks({0, extent}, length);
  std::erase_if(ranges, [&](Range range) { return !is_local(range.begin); });
  return ranges;
}

std::vector<Index> CyclicAxis::list_local_indices() const {
  return list_indices_where(extent, [&](Index i) { return is_local(i); });
}

GridShape::GridShape(int rank_count) : rows(static_cast<int>(std::sqrt(rank_count))) {
  while (rank_count % rows != 0) --rows;
  cols = rank_count / rows;
}

ProcessGrid::ProcessGrid(const parallel::Communicator& comm)
    : comm_(comm),
      row_comm_(parallel::Subcommunicator::split(comm, comm.rank() / GridShape(comm.size()).cols)),
      col_comm_(parallel::Subcommunicator::split(comm, row_comm_.rank())) {
  if (comm.size() == 1) return;
  const int system_handle = blacs_context_ = Csys2blacs_handle(comm.get_handle());
  Cblacs_gridinit(&blacs_context_, "Row", col_comm_.size(), row_comm_.size());
  Cfree_blacs_system_handle(system_handle);
}

ProcessGrid::~ProcessGrid() {
  if (comm_.size() > 1 && !parallel::is_mpi_finalized()) Cblacs_gridexit(blacs_context_);
}

}  // namespace posterium::linalg
