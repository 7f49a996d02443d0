#include "bindings/xla.h"

#include <xla/ffi/api/ffi.h>

#include <numeric>
#include <tuple>

#include "bindings/list.h"

#include JAXLINALG_BACKEND_HEADER

namespace ffi = xla::ffi;

namespace jaxlinalg::bindings {
namespace {

ElementType element_type_of(const ffi::AnyBuffer& buffer) {
  static constexpr std::pair<ffi::DataType, std::string_view> kNames[] = {
      {ffi::F32, "float32"},     {ffi::F64, "float64"},   {ffi::C64, "complex64"},
      {ffi::C128, "complex128"}, {ffi::S32, "int32"},     {ffi::U8, "uint8"},
      {ffi::F16, "float16"},     {ffi::BF16, "bfloat16"},
  };
  for (const auto& [type, name] : kNames) {
    if (type == buffer.element_type()) return element_type(name);
  }
  throw std::invalid_argument("no kernel takes an array of this dtype");
}

template <typename T>
T value(ffi::ErrorOr<T> decoded) {
  if (decoded.has_error()) throw std::invalid_argument(decoded.error().message());
  return *decoded;
}

std::int64_t batch_of(const ffi::AnyBuffer& buffer, std::size_t rank) {
  const auto shape = buffer.dimensions();
  if (shape.size() < rank) throw std::invalid_argument("an array lacks batch dimensions");
  const std::int64_t batch =
      std::accumulate(shape.begin(), shape.begin() + rank, std::int64_t{1}, std::multiplies<>());
  if (batch == 0) throw std::invalid_argument("the batch is empty");
  return batch;
}

// A program that an earlier release exported may lack it. Then it is `count` times `usual`.
std::vector<std::int64_t> list(const ffi::Dictionary& attributes, std::string_view name,
                               std::size_t count, std::int64_t usual) {
  if (!attributes.contains(name)) return std::vector(count, usual);
  const auto given = value(attributes.get<ffi::Span<const std::int64_t>>(name));
  return {given.begin(), given.end()};
}

Options options_of(const ffi::Dictionary& attributes) {
  const auto given = value(attributes.get<ffi::Dictionary>("options"));
  Options options;
  for (const std::string_view name : given) options.emplace(name, value(given.get<double>(name)));
  return options;
}

Workspace last_as_workspace(ffi::RemainingRets results) {
  const ffi::AnyBuffer buffer = *value(results.get<ffi::AnyBuffer>(results.size() - 1));
  return {buffer.untyped_data(), buffer.size_bytes()};
}

[[maybe_unused]] ListCall list_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                                    const ffi::Dictionary& attributes) {
  const auto padding = static_cast<Padding>(value(attributes.get<std::int64_t>("padding")));
  ListCall call{options_of(attributes), padding, {}, false};
  const auto item = [](const ffi::AnyBuffer& buffer) {
    return Item{element_type_of(buffer), {buffer.dimensions().begin(), buffer.dimensions().end()}};
  };
  const std::size_t each = (results.size() - 1) / operands.size();
  std::map<std::tuple<ffi::DataType, std::int64_t, std::int64_t>, std::size_t> known;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const ffi::AnyBuffer operand = value(operands.get<ffi::AnyBuffer>(i));
    const auto shape = operand.dimensions();
    if (shape.size() != 2) throw std::invalid_argument("an item is not one matrix");
    const auto [found, first] =
        known.try_emplace({operand.element_type(), shape[0], shape[1]}, call.kinds.size());
    if (first) call.kinds.emplace_back().operand = item(operand);
    Kind& kind = call.kinds[found->second];
    ++kind.count;
    kind.addresses.push_back(operand.untyped_data());
    for (std::size_t j = 0; j < each; ++j) {
      const ffi::AnyBuffer result = *value(results.get<ffi::AnyBuffer>(i * each + j));
      if (first) kind.results.push_back(item(result));
      kind.addresses.push_back(result.untyped_data());
    }
  }
  return call;
}

void run(Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
         const ffi::Dictionary& attributes) {
  const Kernel& kernel = find_kernel(value(attributes.get<std::string_view>("kernel")));
  if (attributes.contains("padding")) {
    if constexpr (backend::kTakesLists) {
      const Workspace workspace = last_as_workspace(results);
      backend::Scope scope(stream);
      return ListSchedule(kernel, list_call(operands, results, attributes), workspace.bytes)
          .run(workspace, stream);
    }
    throw Unsupported("this back end takes no lists");
  }
  const std::size_t batch_rank = value(attributes.get<std::int64_t>("batch_rank"));
  const auto operand_ranks = list(attributes, "operand_ranks", operands.size(), batch_rank);
  const bool has_workspace = value(attributes.get<bool>("workspace"));

  Call call;
  call.options = options_of(attributes);
  call.batch = batch_of(*value(results.get<ffi::AnyBuffer>(0)), batch_rank);
  std::vector<void*> addresses;
  const auto take = [&](const ffi::AnyBuffer& buffer, std::size_t rank) {
    const std::int64_t repeats = call.batch / batch_of(buffer, rank);
    const auto shape = buffer.dimensions();
    addresses.push_back(buffer.untyped_data());
    return Item{element_type_of(buffer), {shape.begin() + rank, shape.end()}, repeats};
  };
  std::size_t next = 0;
  for (const std::int64_t rank : operand_ranks) {
    if (rank < 0) addresses.push_back(nullptr);
    call.operands.push_back(rank < 0 ? kAbsent
                                     : take(value(operands.get<ffi::AnyBuffer>(next++)), rank));
  }
  for (std::size_t i = 0; i + has_workspace < results.size(); ++i) {
    call.results.push_back(take(*value(results.get<ffi::AnyBuffer>(i)), batch_rank));
  }

  // It was sized at lowering, perhaps for another batch, card or release. The launcher checks it.
  const Workspace workspace = has_workspace ? last_as_workspace(results) : Workspace{};

  const std::span<void* const> all(addresses);
  backend::Scope scope(stream);  // XLA has made the stream's device current.
  // XLA's partitioner forgets that a result is its operand.
  const auto updated = list(attributes, "updated", 0, 0);
  for (std::size_t i = 0; i < updated.size(); ++i) {
    if (updated[i] < 0) continue;
    const ffi::AnyBuffer result = *value(results.get<ffi::AnyBuffer>(i));
    const void* const operand = addresses.at(updated[i]);
    if (result.untyped_data() != operand)
      backend::copy(result.untyped_data(), operand, result.size_bytes(), stream);
  }
  kernel.run(call, {all.first(call.operands.size()), all.subspan(call.operands.size())}, workspace,
             stream);
}

ffi::Error on_stream(Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                     ffi::Dictionary attributes) {
  try {
    run(stream, operands, results, attributes);
    return ffi::Error::Success();
  } catch (const Unsupported& error) {
    return ffi::Error(ffi::ErrorCode::kUnimplemented, error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jaxlinalg: ") + error.what());
  }
}

ffi::Error on_host(ffi::RemainingArgs operands, ffi::RemainingRets results,
                   ffi::Dictionary attributes) {
  return on_stream(nullptr, operands, results, attributes);
}

XLA_FFI_DEFINE_HANDLER(
    kStreamHandler, on_stream,
    ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>().RemainingArgs().RemainingRets().Attrs(),
    {ffi::Traits::kCmdBufferCompatible});

XLA_FFI_DEFINE_HANDLER(kHostHandler, on_host,
                       ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs());

}  // namespace

void* xla_handler() {
  return reinterpret_cast<void*>(backend::serves(kDLCPU) ? kHostHandler : kStreamHandler);
}

}  // namespace jaxlinalg::bindings
