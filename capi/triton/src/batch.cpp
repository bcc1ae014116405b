#include "batch.h"

#include <chrono>
#include <future>

#include "outputs.h"
#include "photos.h"
#include "search.h"

namespace gla::triton {
namespace {

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Triton stops checking once a request waits for an instance.
void throw_if_cancelled(TRITONBACKEND_Request* request) {
  bool is_cancelled;
  check(TRITONBACKEND_RequestIsCancelled(request, &is_cancelled));
  if (is_cancelled) throw Error(TRITONSERVER_ERROR_CANCELLED, "the request was cancelled");
}

struct Request {
  TRITONBACKEND_Request* handle;  // null once it is answered
  std::optional<Photos> photos;
};

class Batch {
 public:
  Batch(TRITONBACKEND_ModelInstance* instance, const Config& config,
        TRITONBACKEND_Request** handles, uint32_t count)
      : instance_(instance), config_(config), requests_(count) {
    for (uint32_t i = 0; i < count; ++i) requests_[i].handle = handles[i];
  }

  void run(gla_captioner* captioner) noexcept;

 private:
  using Group = std::vector<Request*>;

  std::map<Search, Group> read_requests();
  void run_group(gla_captioner* captioner, const Search& search, const Group& group) noexcept;
  void answer(Request& request, const gla_results* results, size_t first, uint64_t computed_ns);
  void fail(Request& request) noexcept;
  void send(Request& request, TRITONBACKEND_Response* response, TRITONSERVER_Error* error,
            uint64_t computed_ns) noexcept;

  TRITONBACKEND_ModelInstance* const instance_;
  const Config& config_;
  std::vector<Request> requests_;
  size_t photo_count_ = 0;
  const uint64_t started_ns_ = now_ns();
  uint64_t read_ns_ = started_ns_;
};

void Batch::run(gla_captioner* captioner) noexcept {
  try {
    const std::map<Search, Group> groups = read_requests();
    if (groups.empty()) return;
    read_ns_ = now_ns();
    // A call has one set of options. Calls made at once can still share a pass of the encoder.
    std::vector<std::future<void>> others;  // their destructors wait
    for (auto group = std::next(groups.begin()); group != groups.end(); ++group) {
      others.push_back(std::async(std::launch::async, [this, captioner, group] {
        run_group(captioner, group->first, group->second);
      }));
    }
    run_group(captioner, groups.begin()->first, groups.begin()->second);
  } catch (...) {
    for (Request& request : requests_) {
      if (request.handle) fail(request);
    }
    return;
  }
  const uint64_t ended_ns = now_ns();
  log_if_failed(TRITONBACKEND_ModelInstanceReportBatchStatistics(
      instance_, photo_count_, started_ns_, read_ns_, ended_ns, ended_ns));
}

std::map<Search, Batch::Group> Batch::read_requests() {
  std::map<Search, Group> groups;
  for (Request& request : requests_) {
    try {
      throw_if_cancelled(request.handle);
      const Search search(request.handle, config_.ignored_parameters);
      photo_count_ += request.photos.emplace(request.handle).files().size();
      groups[search].push_back(&request);
    } catch (...) {
      fail(request);
    }
  }
  return groups;
}

void Batch::run_group(gla_captioner* captioner, const Search& search, const Group& group) noexcept {
  Results results;
  try {
    std::vector<gla_photo> files;
    for (const Request* request : group) {
      files.insert(files.end(), request->photos->files().begin(), request->photos->files().end());
    }
    results = search.run(captioner, files);
  } catch (...) {
    for (Request* request : group) fail(*request);
    return;
  }
  const uint64_t computed_ns = now_ns();
  size_t first = 0;
  for (Request* request : group) {
    try {
      answer(*request, results.get(), first, computed_ns);
    } catch (...) {
      fail(*request);
    }
    first += request->photos->files().size();
  }
}

void Batch::answer(Request& request, const gla_results* results, size_t first,
                   uint64_t computed_ns) {
  std::vector<const gla_result*> own(request.photos->files().size());
  for (size_t i = 0; i < own.size(); ++i) {
    own[i] = gla_results_get(results, first + i);
    if (own[i]->status != GLA_OK) {
      throw_status(own[i]->status, "photo " + std::to_string(i) + ": " + own[i]->message);
    }
  }
  TRITONBACKEND_Response* response;
  check(TRITONBACKEND_ResponseNew(&response, request.handle));
  const auto fill = [&] { add_outputs(response, request.handle, request.photos->shape(), own); };
  send(request, response, guarded(fill), computed_ns);
}

// With the exception that is being handled.
void Batch::fail(Request& request) noexcept {
  TRITONBACKEND_Response* response = nullptr;
  log_if_failed(TRITONBACKEND_ResponseNew(&response, request.handle));
  send(request, response, current_error(), now_ns());
}

void Batch::send(Request& request, TRITONBACKEND_Response* response, TRITONSERVER_Error* error,
                 uint64_t computed_ns) noexcept {
  log_if_failed(TRITONBACKEND_ModelInstanceReportStatistics(
      instance_, request.handle, !error, started_ns_, read_ns_, computed_ns, now_ns()));
  if (response) {
    log_if_failed(
        TRITONBACKEND_ResponseSend(response, TRITONSERVER_RESPONSE_COMPLETE_FINAL, error));
  }
  if (error) TRITONSERVER_ErrorDelete(error);
  log_if_failed(TRITONBACKEND_RequestRelease(request.handle, TRITONSERVER_REQUEST_RELEASE_ALL));
  request.handle = nullptr;
}

}  // namespace

void run_batch(TRITONBACKEND_ModelInstance* instance, const Config& config,
               gla_captioner* captioner, TRITONBACKEND_Request** requests, uint32_t count) {
  Batch(instance, config, requests, count).run(captioner);
}

}  // namespace gla::triton
