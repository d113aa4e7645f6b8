#include "shadow.h"

#include <algorithm>

namespace sim {
namespace {

constexpr size_t kCellBudget = (size_t{128} << 20) / sizeof(Cell);
constexpr size_t kMostSparePages = 8192;

}  // namespace

void Shadow::prepare(Page*& page, unsigned cell_shift) {
  size_t count = kPageBytes >> cell_shift;
  if (page) {
    unsigned split = page->cell_shift - cell_shift;
    page->cells.resize(count);
    for (size_t cell = count; cell-- > 0;) page->cells[cell] = page->cells[cell >> split];
  } else {
    if (spare_.empty()) spare_.push_back(std::make_unique<Page>());
    spare_.back()->cells.assign(count, Cell{});
    used_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    page = used_.back().get();
    page->owner = &page;
  }
  page->cell_shift = cell_shift;
  cells_since_trim_ += count;
}

void Shadow::release(std::unique_ptr<Page> page) {
  *page->owner = nullptr;
  if (spare_.size() < kMostSparePages) spare_.push_back(std::move(page));
}

void Shadow::clear() {
  for (auto& page : used_) release(std::move(page));
  used_.clear();
  cells_since_trim_ = 0;
}

void Shadow::trim() {
  if (cells_since_trim_ < kCellBudget) return;
  auto written = [](const Cell& cell) { return cell.write.time() != Stamp::kNever; };
  for (auto& page : used_)
    if (std::none_of(page->cells.begin(), page->cells.end(), written)) release(std::move(page));
  used_.erase(std::remove(used_.begin(), used_.end(), nullptr), used_.end());
  cells_since_trim_ = 0;
}

}  // namespace sim
