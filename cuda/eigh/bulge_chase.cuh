// The second stage: from a Hermitian band to a real tridiagonal matrix, by chasing bulges.
//
// Sweep s clears column s, and takes a step at each position k down the band. That step works on
// the kBand rows from s + 1 + k kBand: on their square of the diagonal, and the bulge left of it.
// From one sweep to the next this window slides by one row and one column. So it stays with one
// block, and only vectors travel: a reflector to the next position, and a row to the one before.
#pragma once

#include "cuda/common/all_reduce.cuh"
#include "cuda/common/clear.cuh"
#include "cuda/common/lanes.cuh"
#include "cuda/householder/reflection.cuh"
#include "cuda/householder/sweeps.cuh"

namespace jaxlinalg::cuda::eigh {

// The bulge, and right of it both triangles of the square. Row and column -1 take what slides out.
template <class T, int kBand>
struct ChaseWindow {
  T at[kBand + 1][2 * kBand + 1];

  JAXLINALG_INLINE T& bulge(int row, int col) { return at[row + 1][col + 1]; }
  JAXLINALG_INLINE T& square(int row, int col) { return bulge(row, kBand + col); }
};

template <class T, int kBand>
struct Chase {
  // What a position sends in each sweep: tau and its reflector, the first row of its bulge, and the
  // first entry of its square. Neighbours wait for each other, so none gets two sweeps ahead.
  enum Message { kReflector, kRow, kCorner, kMessages };
  using Mail = AllReduce<T, kBand>;

  householder::Sweeps<T, kBand> sweeps;  // with the band at and below the diagonal of its rows
  Matrices<Real<T>> diagonal, off_diagonal;
  Matrices<std::uint64_t> slots;  // zero at first
  Matrices<T> windows;            // for blocks whose own do not fit in shared memory
  int blocks = 1, each = 1;       // blocks for a matrix, and adjacent positions for a block
};

// Four adjacent lanes share a line: a row or a column of the bulge, or a row of the square.
template <class T, int kBand>
class ChaseStep {
  using R = Real<T>;
  using Task = Chase<T, kBand>;
  static constexpr int kLanes = 4, kShare = kBand / kLanes, kLast = kBand - 1;
  // A lane's entries come in runs of 32 bytes, which spreads rows and columns alike over the banks.
  static constexpr int kRun = 32 / sizeof(T);

 public:
  using Window = ChaseWindow<T, kBand>;
  static constexpr int kThreads = kLanes * kBand;

  // With v the reflector that arrives and u the one that leaves.
  struct alignas(16) Shared {
    T v[kBand], bulge_v[kBand], first_column[kBand], square_u[kBand];
    T tau;
  };

  JAXLINALG_INLINE ChaseStep(const Task& task, std::int64_t matrix, int position, Window& window)
      : p_(task), matrix_(matrix), position_(position), window_(window) {}

  // Before the first sweep. Position 0 has the matrix's first column as the last of its bulge.
  JAXLINALG_INLINE void load() const {
    const int top = 1 + position_ * kBand;
    for (int i = threadIdx.x; i < 2 * kBand * kBand; i += kThreads) {
      const int line = i / (2 * kBand), place = i % (2 * kBand);
      const int row = top + line, col = top - kBand + place;
      const int high = larger(row, col), low = smaller(row, col);
      const bool present = low >= 0 && high < p_.sweeps.n && high - low <= kBand;
      const T entry = present ? p_.sweeps.rows(matrix_, high, low) : T{};
      window_.bulge(line, place) = select(row < col, conj(entry), entry);
    }
    if (position_ == 0 && threadIdx.x == 0)
      p_.diagonal(matrix_, 0, 0) = real(p_.sweeps.rows(matrix_, 0, 0));
  }

  JAXLINALG_INLINE void run(int sweep) const {
    // All but the bulge's last entry is known before the messages come.
    T row[kShare], column[kShare];
    const auto read = [&](int i) {
      row[i] = window_.bulge(line(), index(i));
      column[i] = window_.bulge(index(i), line());
    };
    sync_block();
#pragma unroll
    for (int i = 0; i < kShare - 1; ++i) read(i);
    const T first = window_.bulge(line(), 0);
    receive_vectors(sweep);
    sync_block();
    read(kShare - 1);

    // The reflector that arrives multiplies the bulge from the right, and fills it.
    T v[kShare];
    load_share(v, shared().v);
    const T bulge_v = shared().tau * sum([&](int i, T s) { return fma(row[i], v[i], s); });
    if (lane() == 0) shared().bulge_v[line()] = bulge_v;
    if (lane() == 1) shared().first_column[line()] = first - bulge_v;
    sync_block();

    T u[kShare];
    const Reflector made = reflect_bulge(sweep, column, u);
    reflect_square(sweep, made, u);
  }

 private:
  struct Reflector {
    T tau, own;  // `own` is the entry for the caller's line
  };

  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  JAXLINALG_INLINE static int line() { return threadIdx.x / kLanes; }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kLanes; }
  JAXLINALG_INLINE static int index(int i) {
    return (i / kRun * kLanes + lane()) * kRun + i % kRun;
  }

  JAXLINALG_INLINE static void load_share(T (&share)[kShare], const T (&vector)[kBand]) {
#pragma unroll
    for (int i = 0; i < kShare; i += Pack<T>::kSize) {
      const Pack<T> pack = load_pack(&vector[index(i)]);
#pragma unroll
      for (int e = 0; e < Pack<T>::kSize; ++e) share[i + e] = pack.at[e];
    }
  }

  // Over a line, of the terms that add(i, sum) adds.
  template <class Sum = T, class Add>
  JAXLINALG_INLINE static Sum sum(Add add) {
    Sum halves[2] = {};
#pragma unroll
    for (int i = 0; i < kShare; ++i) halves[i % 2] = add(i, halves[i % 2]);
    return lanes_sum<kLanes>(halves[0] + halves[1]);
  }

  JAXLINALG_INLINE typename Task::Mail mail() const { return {&p_.slots(matrix_, 0, 0)}; }

  JAXLINALG_INLINE void send(int message, int sweep, int index, T value) const {
    mail().send(position_ * Task::kMessages + message, sweep, index, value);
  }

  // Zero if that step lies beyond the matrix.
  JAXLINALG_INLINE T receive(int message, int sweep, int position, int index) const {
    if (p_.sweeps.rows_from(sweep, position) <= 0) return T{};
    return mail().receive(position * Task::kMessages + message, sweep, index);
  }

  // Different warps wait for the two neighbours.
  JAXLINALG_INLINE void receive_vectors(int sweep) const {
    const int i = threadIdx.x % kBand;
    if (threadIdx.x < kBand) {
      // Position 0 takes the reflector that swaps its bulge's first and last columns, exactly.
      const T entry = position_ > 0 ? receive(Task::kReflector, sweep, position_ - 1, i)
                                    : from_real<T>((i == 0) - (i == kLast));
      shared().v[i] = select(i == 0, from_real<T>(1), entry);
      if (i == 0) shared().tau = entry;
    } else if (threadIdx.x < 2 * kBand && sweep > 0) {
      const T entry = receive(Task::kRow, sweep - 1, position_ + 1, i);
      window_.square(kLast, i - 1) = entry;
      if (i > 0) window_.square(i - 1, kLast) = conj(entry);
    }
  }

  // Finds `u`, which clears the bulge's first column, and applies it from the left. Both neighbours
  // wait for this, so one sum over the raw tail gives the norm and the weights together.
  JAXLINALG_INLINE Reflector reflect_bulge(int sweep, T (&column)[kShare], T (&u)[kShare]) const {
    T bulge_v[kShare];
    load_share(bulge_v, shared().bulge_v);
    load_share(u, shared().first_column);
    const T v = conj(shared().v[line()]);
#pragma unroll
    for (int i = 0; i < kShare; ++i) column[i] = fma(-bulge_v[i], v, column[i]);
    u[0] = select(lane() == 0, T{}, u[0]);
    const T head = lanes_broadcast<kLanes>(column[0], 0);
    const R square = sum<R>([&](int i, R s) { return add_square(s, u[i]); });
    const T product = sum([&](int i, T s) { return fma(conj(u[i]), column[i], s); });
    const householder::Reflection<T> h(shared().first_column[0], square);
    const T weight = conj(h.tau) * fma(conj(h.to_vector), product, head);

    const bool pivot = line() == 0;
    const T own = shared().first_column[line()] * h.to_vector, stored = select(pivot, h.tau, own);
    const T first_row = select(pivot, from_real<T>(h.beta), head - weight);
    if (lane() <= Task::kRow)
      send(lane(), sweep, line(), select(lane() == Task::kRow, first_row, stored));
    sync_warp();  // Or the compiler would put the window's loads and stores ahead of the message.
    if (lane() == 0 && line() < p_.sweeps.rows_from(sweep, position_))
      p_.sweeps.reflector(matrix_, sweep, position_)[line()] = stored;
    if (position_ == 0 && threadIdx.x == 0) p_.off_diagonal(matrix_, 0, sweep) = h.beta;

#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      u[i] = select(i == 0 && lane() == 0, from_real<T>(1), u[i] * h.to_vector);
      window_.bulge(index(i) - 1, line() - 1) = fma(-u[i], weight, column[i]);
    }
    return {h.tau, select(pivot, from_real<T>(1), own)};
  }

  // With p = S u, the square S loses tau p u^H, its adjoint, and a real multiple of u u^H.
  JAXLINALG_INLINE void reflect_square(int sweep, const Reflector& h, const T (&u)[kShare]) const {
    T row[kShare], p[kShare];
#pragma unroll
    for (int i = 0; i < kShare; ++i) row[i] = window_.square(line(), index(i));
    if (threadIdx.x == kThreads - 1 && sweep > 0)
      row[kShare - 1] = receive(Task::kCorner, sweep - 1, position_ + 1, 0);
    const T own_p = sum([&](int i, T s) { return fma(row[i], u[i], s); });
    if (lane() == 0) shared().square_u[line()] = own_p;
    sync_block();

    load_share(p, shared().square_u);
    const R u_p = sum<R>([&](int i, R s) { return s + real(conj(u[i]) * p[i]); });
    const T of_p = conj(h.tau) * h.own;
    const T of_u = fma(h.own, -add_square(R(0), h.tau) * u_p, h.tau * own_p);
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const T entry = fma(-of_u, conj(u[i]), fma(-of_p, conj(p[i]), row[i]));
      window_.square(line() - 1, index(i) - 1) = entry;
      if (i > 0 || threadIdx.x > 0) continue;
      send(Task::kCorner, sweep, 0, from_real<T>(real(entry)));
      if (position_ == 0) p_.diagonal(matrix_, 0, sweep + 1) = real(entry);
    }
  }

  const Task& p_;
  const std::int64_t matrix_;
  const int position_;
  Window& window_;
};

// Step k of sweep s has turn 2 s + k, and needs only steps of the turn before. Every block follows
// the turns, so any number of blocks will do, if all of a matrix's run at once.
template <class T, int kBand, bool kResident>
__global__ void __launch_bounds__(ChaseStep<T, kBand>::kThreads, 1)
    chase_bulges(Chase<T, kBand> p) {
  await_earlier_kernels();
  using Step = ChaseStep<T, kBand>;
  const std::int64_t matrix = blockIdx.x / p.blocks;
  const int first = blockIdx.x % p.blocks * p.each;
  const int end = smaller(first + p.each, ceil_div(p.sweeps.n, kBand));
  auto* const windows =
      kResident ? reinterpret_cast<typename Step::Window*>(shared_memory() +
                                                           sizeof(typename Step::Shared))
                : reinterpret_cast<typename Step::Window*>(&p.windows(matrix, 0, 0)) + first;
  for (int k = first; k < end; ++k) Step(p, matrix, k, windows[k - first]).load();

  const int turns = 2 * (p.sweeps.n - 1 - first * kBand) + first;
#pragma unroll 1
  for (int turn = first; turn < turns; turn += p.each > 1 ? 1 : 2) {
#pragma unroll 1
    for (int k = first + (turn - first) % 2; k < end && k <= turn; k += 2) {
      const int sweep = (turn - k) / 2;
      if (p.sweeps.rows_from(sweep, k) <= 0) break;
      Step(p, matrix, k, windows[k - first]).run(sweep);
    }
  }
}

template <class T, int kBand>
class BulgeChase {
  using Task = Chase<T, kBand>;
  using Step = ChaseStep<T, kBand>;

 public:
  BulgeChase() = default;

  BulgeChase(std::int64_t batch, const householder::Sweeps<T, kBand>& sweeps,
             Matrices<Real<T>> diagonal, Matrices<Real<T>> off_diagonal, BumpAllocator& allocator)
      : batch_(batch),
        positions_(ceil_div(sweeps.n, kBand)),
        task_{sweeps, diagonal, off_diagonal} {
    task_.slots = allocator.take<std::uint64_t>(1, Task::Mail::words(positions_ * Task::kMessages));
    task_.windows = allocator.take<T>(positions_, sizeof(typename Step::Window) / sizeof(T));
  }

  void run(Stream stream) const {
    const Device& device = current_device();
    const auto spare = static_cast<int>(device.multiprocessors / batch_);
    Task task = task_;
    task.each = ceil_div(positions_, larger(1, smaller(spare, device.coresident_blocks())));
    task.blocks = ceil_div(positions_, task.each);
    const std::size_t least = sizeof(typename Step::Shared);
    const std::size_t whole = least + task.each * sizeof(typename Step::Window);
    const bool resident = whole <= device.shared_bytes;
    const Grid grid{batch_ * task.blocks, Step::kThreads, resident ? whole : least, Start::kEarly};

    clear(batch_, task.slots, stream);
    (resident ? launch<chase_bulges<T, kBand, true>, Task>
              : launch<chase_bulges<T, kBand, false>, Task>)(grid.coresident(task.blocks, device),
                                                             stream, task);
  }

 private:
  std::int64_t batch_ = 0;
  int positions_ = 0;
  Task task_{};
};

}  // namespace jaxlinalg::cuda::eigh
