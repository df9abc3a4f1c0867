// The far end of an open port: Python gives it whole frames, and takes those that the node has sent.
#pragma once

#include "node.h"

class Plug {
public:
    Plug(const Epoch& epoch, Node& node, int port, double cycles_per_byte)
        : node_(node),
          port_(node.ports.at(port)),
          inward_(epoch, port_.beat_bytes(), cycles_per_byte, 0, 0),
          outward_(epoch, port_.beat_bytes(), cycles_per_byte, 0, 0) {
        port_.connect(&inward_, &outward_);
    }

    void send(Cycle now, const uint8_t* bytes, size_t length, bool bad) {
        for (size_t at = 0, part; at < length; at += part) {
            part = std::min(port_.beat_bytes(), length - at);
            inward_.send(now, {bytes + at, part, at + part == length, bad});
        }
        inward_.post();
    }

    // The next frame that has wholly arrived, or null. It stays valid until the next call.
    const Frame* take(Cycle now) {
        Bytes beat(port_.beat_bytes());
        while (outward_.next_arrival() <= now) {
            if (auto frame = outward_.beginning()) arriving_ = frame;
            if (outward_.receive(beat.data()).last) return arriving_.get();
        }
        return nullptr;
    }

    void set_carrier(bool up) {
        port_.dark = !up;
        node_.wake();
    }

    void set_ready(bool ready) {
        port_.refusing = !ready;
        node_.wake();
    }

private:
    Node& node_;
    EthernetPort& port_;
    Wire inward_, outward_;
    std::shared_ptr<const Frame> arriving_;
};
