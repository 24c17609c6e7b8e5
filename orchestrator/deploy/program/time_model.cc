// Times the library that manifest.json describes, in the way that `orch submit` does, and checks its outputs.
// Build it with build.sh. It needs only tvm-ffi's headers: TVM's runtime is reached through named functions.

#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/json.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace ffi = tvm::ffi;
using ffi::json::Array;
using ffi::json::Object;
using std::string;
using std::vector;

constexpr int kWrong = 1, kUnusable = 2;  // exit statuses
constexpr double kSampleSeconds = 0.25;   // in each round, after half as long of warm-up

ffi::Function Global(const char* name) { return ffi::Function::GetGlobalRequired(name); }

double Median(vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

// ---- Files ----

string Read(const string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path + "; name a whole folder from orch build --out");
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

Object ReadManifest() {
  string text = Read("manifest.json");
  ffi::String error;
  auto manifest = ffi::json::Parse(text.substr(text.rfind("\xEF\xBB\xBF", 0) ? 0 : 3), &error).as<Object>();
  if (!manifest || manifest->Get("version").value_or(0).as<int64_t>() != 1)
    throw std::runtime_error("manifest.json is damaged or of another version; run orch build --out again");
  return *manifest;
}

// A tensor of the manifest. Its .npy file is a header and then the values.
ffi::Tensor ReadTensor(const Object& entry, DLDevice device) {
  auto sizes = entry["shape"].cast<ffi::Array<int64_t>>();
  auto tensor = Global("runtime.TVMTensorAllocWithScope")(ffi::Shape(sizes.begin(), sizes.end()),
                                                          entry["dtype"].cast<DLDataType>(), device, nullptr)
                    .cast<ffi::Tensor>();
  string path = entry["file"].cast<string>(), file = Read(path);
  size_t bytes = ffi::GetDataSize(tensor.numel(), tensor.dtype());
  size_t header = file.size() < 10 ? 10 : 10 + uint8_t(file[8]) + 256 * uint8_t(file[9]);
  if (file.size() != header + bytes)
    throw std::runtime_error(path + " does not fit manifest.json; run orch build --out again");
  if (bytes) Global("runtime.TVMTensorCopyFromBytes")(tensor, static_cast<void*>(&file[header]), bytes);
  return tensor;
}

// ---- The output check ----

template <typename T>
vector<double> CopyAs(const ffi::Tensor& tensor) {
  vector<T> values(tensor.numel());
  if (!values.empty())
    Global("runtime.TVMTensorCopyToBytes")(tensor, static_cast<void*>(values.data()),
                                           values.size() * sizeof(T));
  return {values.begin(), values.end()};
}

struct Half {
  uint16_t bits;
  operator double() const {
    int power = bits >> 10 & 31, rest = bits & 1023;
    double size = power == 31 ? (rest ? NAN : INFINITY)
                              : std::ldexp(rest + (power ? 1024 : 0), std::max(power, 1) - 25);
    return bits >> 15 ? -size : size;
  }
};

vector<double> Values(const ffi::Tensor& t) {
  int bits = t.dtype().bits;
  if (t.dtype().code == kDLFloat)
    return bits == 16 ? CopyAs<Half>(t) : bits == 32 ? CopyAs<float>(t) : CopyAs<double>(t);
  if (t.dtype().code == kDLInt && bits <= 16) return bits == 8 ? CopyAs<int8_t>(t) : CopyAs<int16_t>(t);
  if (t.dtype().code == kDLInt) return bits == 32 ? CopyAs<int32_t>(t) : CopyAs<int64_t>(t);
  if (bits <= 16) return bits <= 8 ? CopyAs<uint8_t>(t) : CopyAs<uint16_t>(t);
  return bits == 32 ? CopyAs<uint32_t>(t) : CopyAs<uint64_t>(t);
}

struct Wrong : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The largest error. An element may be off by `absolute` plus `relative` times its own size.
// `columns` may give those two for each index on `axis`.
double Check(const ffi::Tensor& output, const Object& entry) {
  ffi::Tensor reference = ReadTensor(entry, {kDLCPU, 0});
  string what = "the output differs from " + entry["file"].cast<string>();
  if (!std::equal(output.shape().begin(), output.shape().end(), reference.shape().begin(),
                  reference.shape().end()))
    throw Wrong(what + " in shape");
  vector<double> actual = Values(output), expected = Values(reference);
  vector<vector<double>> limits;
  size_t stride = 1;
  if (entry.count("columns")) {
    for (auto pair : entry["columns"].cast<ffi::Array<ffi::Array<double>>>()) limits.push_back({pair[0], pair[1]});
    for (int axis = entry["axis"].cast<int>() + 1; axis < output.ndim(); ++axis) stride *= output.shape()[axis];
  }
  if (limits.empty()) limits.push_back({entry["absolute"].cast<double>(), entry["relative"].cast<double>()});
  double largest = 0, sum = 0, count = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    double error = actual[i] == expected[i] ? 0 : std::fabs(actual[i] - expected[i]);
    const vector<double>& allowed = limits[i / stride % limits.size()];
    if (!std::isfinite(error) || error > allowed[0] + allowed[1] * std::fabs(expected[i])) {
      std::ostringstream message;
      message << what << ": element " << i << " is " << actual[i] << ", not " << expected[i];
      if (entry.count("ranked") && entry["ranked"].cast<bool>())
        message << "; rows with near-tied scores may have swapped, which `orch submit` of this folder allows for";
      throw Wrong(message.str());
    }
    largest = std::max(largest, error), sum += error, count += std::isfinite(expected[i]);
  }
  if (auto limit = entry["mean_error"].try_cast<double>(); limit && sum > *limit * count)
    throw Wrong(what + ": its mean error is too large");
  return largest;
}

// ---- The device ----

// Keeps this process on one hyper-thread of each of `wanted` cores, or of all for 0. Returns the threads to
// use.
int Pin(int wanted) {
#ifdef __linux__
  cpu_set_t allowed, chosen;
  std::set<int> cores;
  CPU_ZERO(&chosen);
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE && (!wanted || int(cores.size()) < wanted); ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      int core = cpu;
      std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >>
          core;
      if (cores.insert(core).second) CPU_SET(cpu, &chosen);
    }
    if (int(cores.size()) < wanted)
      std::fprintf(stderr, "warning: %d threads share %zu cores; lower --threads\n", wanted, cores.size());
    else
      sched_setaffinity(0, sizeof chosen, &chosen);
    return wanted ? wanted : cores.size();
  }
#endif
  return wanted ? wanted : sysconf(_SC_NPROCESSORS_ONLN);
}

DLDevice OpenDevice(const string& kind) {
  if (kind == "cpu") return {kDLCPU, 0};
  // A GPU's runtime is a library of its own, unless TVM was built with it inside.
  if (!ffi::Function::GetGlobal("device_api." + kind) &&
      !dlopen(("libtvm_runtime_" + kind + ".so").c_str(), RTLD_NOW | RTLD_GLOBAL))
    throw std::runtime_error(string(dlerror()) + "; install the " + kind +
                             " driver and runtime, and run build.sh again");
  DLDeviceType type = kind == "cuda"     ? kDLCUDA
                      : kind == "opencl" ? kDLOpenCL
                      : kind == "vulkan" ? kDLVulkan
                      : kind == "rocm"   ? kDLROCM
                                         : kDLMetal;
  if (!Global("runtime.GetDeviceAttr")(int(type), 0, 0).cast<int>())  // asks whether it exists
    throw std::runtime_error("there is no usable " + kind + " device; check the driver");
  ffi::Function::SetGlobal("tvm_callback_cuda_compile",
                           ffi::Function::FromPacked([](ffi::PackedArgs, ffi::Any*) {
                             TVM_FFI_THROW(RuntimeError)
                                 << "the library holds CUDA source; build it where orch has its extra cuda";
                           }),
                           true);
  return {type, 0};
}

// ---- One round: load, run once, warm up, sample, check ----

struct Round {
  double median_ms, max_error;
};

Round Measure(const Object& manifest) {
  // Where cores differ in top frequency, TVM would use only the fastest.
  Global("runtime.config_threadpool")(0, std::atoi(getenv("TVM_NUM_THREADS")));
  DLDevice device = OpenDevice(manifest["device"].cast<string>());
  string path = manifest["library"].cast<string>();
  if (path == "model.tar") {  // build.sh links it under its hash, so that an earlier model is never timed
    path = "linked-" + manifest["files"].cast<Object>()["model.tar"].cast<string>().substr(0, 12) + ".so";
    if (access(path.c_str(), R_OK)) throw std::runtime_error("this model.tar is not linked; run build.sh");
  }
  dlopen("libtvm_runtime_extra.so", RTLD_NOW);  // TopK and the sorts need it, unless TVM has them inside
  if (access(path.c_str(), R_OK)) throw std::runtime_error("cannot read " + path + "; copy the whole folder");
  // For a library of another architecture, the system says that there is no such file.
  if (!dlopen(("./" + path).c_str(), RTLD_LAZY))
    throw std::runtime_error(path + " does not load here (" + dlerror() + "); build it for this device");
  ffi::Module library = ffi::Module::LoadFromFile("./" + path);
  auto vm = library->GetFunction("vm_load_executable").value()().cast<ffi::Module>();
  auto method = [&](const char* name) { return vm->GetFunction(name).value(); };
  constexpr int kPooled = 2;  // the allocator that TVM's Python class takes
  if (device.device_type == kDLCPU)
    method("vm_initialization")(int(kDLCPU), 0, kPooled);
  else
    method("vm_initialization")(int(device.device_type), 0, kPooled, int(kDLCPU), 0, kPooled);

  vector<ffi::Any> inputs{ffi::String("main")};
  for (const auto& entry : manifest["inputs"].cast<Array>())
    inputs.push_back(ReadTensor(entry.cast<Object>(), device));
  vector<ffi::AnyView> views(inputs.begin(), inputs.end());
  ffi::Any nothing;
  method("set_input").CallPacked(views.data(), views.size(), &nothing);

  // TVM's own timer: it makes one untimed call first, and waits for the device around each sample.
  auto time = [&](int number, int repeat) {
    auto timer = Global("runtime.RPCTimeEvaluator")(vm, "invoke_stateful", int(device.device_type), 0, number,
                                                    repeat, 0, 100, 0, 1, 0, "");
    auto bytes = timer.cast<ffi::Function>()("main").cast<ffi::Bytes>();
    vector<double> seconds(repeat);
    std::memcpy(seconds.data(), bytes.data(), repeat * sizeof(double));
    return std::max(Median(seconds), 1e-8);
  };
  auto fill = [](double seconds, double each, int fewest) {
    return int(std::clamp<double>(seconds / each, fewest, 2000));
  };
  double call = time(1, 1);
  auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(kSampleSeconds / 2);
  while (call < 1 && std::chrono::steady_clock::now() < end)
    call = time(1, fill(kSampleSeconds / 8, call, 1));
  int number = std::ceil(10e-6 / call);  // a shorter sample would time the clock
  Round round{1000 * time(number, fill(kSampleSeconds, call * number, call < 1 ? 3 : 1)), 0};

  auto expected = manifest["outputs"].cast<Array>();
  int arity = method("get_output_arity")("main").cast<int>();  // -1 for one tensor
  if (!expected.empty() && int(expected.size()) != std::abs(arity))
    throw Wrong("the number of outputs is wrong");
  for (int i = 0; i < int(expected.size()); ++i) {
    auto output = arity < 0 ? method("get_output")("main") : method("get_output")("main", i);
    round.max_error =
        std::max(round.max_error, Check(output.cast<ffi::Tensor>(), expected[i].cast<Object>()));
  }
  return round;
}

// ---- The program ----

template <typename Work>
int Guarded(Work work) {
  auto fail = [](string message, int status) {
    std::fprintf(stderr, "error: %s\n", message.substr(0, message.find('\n')).c_str());
    return status;
  };
  try {
    return work();
  } catch (const Wrong& error) {
    return fail(error.what(), kWrong);
  } catch (const ffi::Error& error) {
    if (size_t at = error.message().find("refused: "); at != string::npos)
      return fail(string(error.message()).substr(at + 9), kUnusable);
    return fail(error.kind() == "KeyError" ? "manifest.json lacks a field; run orch build --out again"
                                           : error.message(),
                kUnusable);
  } catch (const std::exception& error) {
    return fail(error.what(), kUnusable);
  }
}

// Each round has a fresh process, as times differ more between processes than within one.
Round MeasureInChild(const Object& manifest) {
  int ends[2], status = 0;
  Round round{};
  pid_t child = pipe(ends) ? -1 : fork();
  if (child < 0) throw std::runtime_error(string("cannot start a process: ") + std::strerror(errno));
  if (child == 0)
    _exit(Guarded([&] { return round = Measure(manifest), write(ends[1], &round, sizeof round) < 0; }));
  close(ends[1]);
  bool whole = read(ends[0], &round, sizeof round) == sizeof round;
  close(ends[0]);
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status))
    throw std::runtime_error(string("the model crashed (") + strsignal(WTERMSIG(status)) +
                             "); build it for this device");
  if (!whole) std::exit(WIFEXITED(status) && WEXITSTATUS(status) ? WEXITSTATUS(status) : kUnusable);
  return round;
}

int Run(int argc, char** argv) {
  string self = argv[0], folder = self.substr(0, self.rfind('/') + 1) + ".";
  int threads = 0, rounds = 10;
  bool json = false;
  for (int i = 1; i < argc; ++i) {
    string word = argv[i];
    if (word == "--threads" || word == "--rounds") {
      char* rest = nullptr;
      long value = ++i < argc ? std::strtol(argv[i], &rest, 10) : 0;
      if (value < 1 || value > 1000 || *rest)
        throw std::runtime_error(word + " takes a number from 1 to 1000");
      (word == "--threads" ? threads : rounds) = value;
    } else if (word == "--json") {
      json = true;
    } else if (word[0] != '-') {
      folder = word;
    } else {
      bool asked = word == "--help" || word == "-h";
      std::fputs("usage: time_model [FOLDER] [--threads N] [--rounds N] [--json]\n", asked ? stdout : stderr);
      return asked ? 0 : kUnusable;
    }
  }
  if (chdir(folder.c_str()))
    throw std::runtime_error("no folder " + folder + "; name one from orch build --out");
  Object manifest = ReadManifest();
  threads = Pin(threads ? threads : manifest["threads"].try_cast<int>().value_or(0));
  // Left alone, TVM takes half the cores and pins its threads from core 0, whatever affinity it inherited.
  setenv("TVM_NUM_THREADS", std::to_string(threads).c_str(), 1);
  setenv("TVM_BIND_THREADS", "0", 1);

  vector<double> medians;
  double max_error = 0;
  for (int i = 0; i < rounds; ++i) {
    Round round = MeasureInChild(manifest);
    medians.push_back(round.median_ms);
    max_error = std::max(max_error, round.max_error);
  }
  const char* check = manifest["outputs"].cast<Array>().empty() ? "skipped" : "passed";
  auto [least, most] = std::minmax_element(medians.begin(), medians.end());
  std::printf(json ? "{\"median_ms\": %.6g, \"min_round_ms\": %.6g, \"max_round_ms\": %.6g, \"rounds\": %d, "
                     "\"threads\": %d, \"check\": \"%s\""
                   : "median %.4g ms (rounds from %.4g to %.4g ms); rounds: %d; threads: %d; check %s",
              Median(medians), *least, *most, rounds, threads, check);
  if (*check == 'p') std::printf(json ? ", \"max_abs_error\": %.3g" : ", largest error %.3g", max_error);
  std::puts(json ? "}" : "");
  return 0;
}

int main(int argc, char** argv) {
  return Guarded([&] { return Run(argc, argv); });
}
