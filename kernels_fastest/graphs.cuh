// One CUDA graph for each kind and shape of pass, recorded when it is first needed.
#ifndef GRAPHS_CUH
#define GRAPHS_CUH

#include <map>
#include <tuple>

#include "queue.cuh"

namespace fastest {

enum class Pass { kForward, kPrefill, kDecode };

struct Graphs {
    static constexpr size_t kMostKept = 256;
    std::map<std::tuple<Pass, int, int>, cudaGraphExec_t> kept;

    // Replays on the default stream what record(queue) launched for this pass and shape.
    template <class Record>
    void run(Pass pass, int B, int T, Record record) {
        if (kept.size() >= kMostKept) clear();
        cudaGraphExec_t& ready = kept[{pass, B, T}];
        if (!ready) {
            cudaStream_t stream;
            cudaGraph_t graph;
            cudaCheck(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
            cudaCheck(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
            record(Queue{stream, tf32::on_hopper_path()});
            cudaCheck(cudaStreamEndCapture(stream, &graph));
            cudaCheck(cudaGraphInstantiateWithFlags(&ready, graph, 0));
            cudaCheck(cudaGraphDestroy(graph));
            cudaCheck(cudaStreamDestroy(stream));
        }
        cudaCheck(cudaGraphLaunch(ready, nullptr));
    }

    // A graph holds the addresses of its buffers, so it can't outlive them.
    void clear() {
        for (const auto& [key, graph] : kept) cudaCheck(cudaGraphExecDestroy(graph));
        kept.clear();
    }
};

}  // namespace fastest

#endif
