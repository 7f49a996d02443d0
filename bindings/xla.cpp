#include "bindings/xla.h"

#include <xla/ffi/api/ffi.h>

#include <numeric>

#include "bindings/kernels.h"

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

void run(Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
         const ffi::Dictionary& attributes) {
  const Kernel& kernel = find_kernel(value(attributes.get<std::string_view>("kernel")));
  const std::size_t batch_rank = value(attributes.get<std::int64_t>("batch_rank"));
  const bool has_workspace = value(attributes.get<bool>("workspace"));
  const auto options = value(attributes.get<ffi::Dictionary>("options"));

  Call call;
  for (const std::string_view name : options) {
    call.options.emplace(name, value(options.get<double>(name)));
  }
  std::vector<void*> addresses;
  const auto take = [&](const ffi::AnyBuffer& buffer, std::vector<Item>& items) {
    const auto shape = buffer.dimensions();
    if (shape.size() < batch_rank) throw std::invalid_argument("an array lacks batch dimensions");
    const auto item = shape.begin() + batch_rank;
    call.batch = std::accumulate(shape.begin(), item, std::int64_t{1}, std::multiplies<>());
    items.push_back({element_type_of(buffer), {item, shape.end()}});
    addresses.push_back(buffer.untyped_data());
  };
  for (std::size_t i = 0; i < operands.size(); ++i) {
    take(value(operands.get<ffi::AnyBuffer>(i)), call.operands);
  }
  for (std::size_t i = 0; i + has_workspace < results.size(); ++i) {
    take(*value(results.get<ffi::AnyBuffer>(i)), call.results);
  }

  Workspace workspace;
  if (has_workspace) {
    const ffi::AnyBuffer buffer = *value(results.get<ffi::AnyBuffer>(results.size() - 1));
    workspace = {buffer.untyped_data(), buffer.size_bytes()};
  }
  // The workspace was sized at lowering, for a batch that sharding may since have split.
  if (workspace.bytes < call.batch * kernel.plan(call).workspace_per_matrix) {
    throw std::invalid_argument("the workspace is smaller than the kernel needs");
  }

  const std::span<void* const> all(addresses);
  backend::Scope scope;  // XLA has made the stream's device current.
  kernel.run(call, {all.first(operands.size()), all.subspan(operands.size())}, workspace, stream);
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
