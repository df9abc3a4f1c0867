// Joins a design's `s_axis` and `m_axis` of one port to a link. A port without one swallows its frames.
#pragma once

#include "wire.h"

class EthernetPort {
public:
    EthernetPort(const Model& model, uint16_t index, Roster::Bell bell, Trace* checks, Trace* capture)
        : index_(index),
          bell_(bell),
          in_(model, "s_axis" + std::to_string(index)),
          out_(model, "m_axis" + std::to_string(index)),
          ready_(model.pin("m_axis" + std::to_string(index) + "_tready")),
          taken_(model.pin("s_axis" + std::to_string(index) + "_tready")),
          bad_(model.pin("s_axis" + std::to_string(index) + "_tuser")),
          checks_(checks),
          capture_(capture) {}

    void connect(Wire* incoming, Wire* outgoing) {
        incoming_ = incoming;
        incoming_->receiver = bell_;
        outgoing_ = outgoing;
    }

    void report_to(Recorder* recorder) {
        if (!outgoing_) return;
        incoming_->far_recorder = outgoing_->near_recorder = recorder;
        outgoing_->near_port = index_;
    }

    size_t beat_bytes() const { return in_.data.size; }
    bool carrier(Cycle cycle) const { return outgoing_ && !dark && outgoing_->carrier(cycle); }
    Cycle next_carrier_change(Cycle after) const {
        return outgoing_ ? outgoing_->next_carrier_change(after) : NEVER;
    }
    Cycle next_event() const { return incoming_ ? incoming_->next_arrival() : NEVER; }

    void drive(Cycle cycle) {
        ready_.drive(!refusing && (!outgoing_ || outgoing_->has_room(cycle)));
        in_.valid.drive(next_event() <= cycle);
        if (!in_.valid.high()) return;
        if (auto frame = incoming_->beginning()) {
            if (checks_) checks_->add({cycle, Kind::FRAME_IN, frame->bad, index_}, frame);
            if (capture_) capture_->add({cycle, Kind::CAPTURE, false, index_}, frame);
        }
        Beat beat = incoming_->receive(in_.data.bytes);
        in_.keep.set(~uint64_t{0} >> (64 - beat.length));
        in_.last.drive(beat.last);
        bad_.drive(beat.last && beat.bad);
    }

    // Returns whether anything is moving.
    bool observe(Cycle cycle) {
        if (in_.valid.high() && !taken_.high())
            throw std::runtime_error(std::string(taken_.name) + " is low, and a wire cannot wait: raise nic.clock_mhz");
        refused_from = out_.valid.high() && !ready_.high() ? std::min(refused_from, cycle) : NEVER;
        if (out_.valid.high() && ready_.high()) {
            Beat beat = take_beat();
            if (outgoing_) outgoing_->send(cycle, beat);
            if (checks_ || capture_) record(cycle, beat);
        }
        return in_.valid.high() || (out_.valid.high() && !refusing);
    }

    void end_window() {
        if (outgoing_) outgoing_->post();
    }

    bool dark = false;      // Without carrier, whatever the link's faults say.
    bool refusing = false;  // `tready` is held low.
    Cycle refused_from = NEVER;

private:
    struct Stream {
        Stream(const Model& model, const std::string& name)
            : valid(model.pin(name + "_tvalid")),
              data(model.pin(name + "_tdata")),
              keep(model.pin(name + "_tkeep")),
              last(model.pin(name + "_tlast")) {}

        Pin valid, data, keep, last;
    };

    Beat take_beat() const {
        uint64_t keep = out_.keep.get();
        Beat beat{out_.data.bytes, static_cast<size_t>(__builtin_popcountll(keep)), out_.last.high()};
        if (!keep || keep & (keep + 1) || (!beat.last && beat.length != beat_bytes()))
            throw std::runtime_error(std::string(out_.keep.name) + " leaves a hole in a frame");
        return beat;
    }

    void record(Cycle cycle, const Beat& beat) {
        if (!leaving_) {
            leaving_ = std::make_shared<Contents>();
            if (capture_) capture_->add({cycle, Kind::CAPTURE, false, index_}, leaving_);
        }
        leaving_->bytes.insert(leaving_->bytes.end(), beat.bytes, beat.bytes + beat.length);
        if (!beat.last) return;
        leaving_->whole = true;
        if (checks_) checks_->add({cycle, Kind::FRAME_OUT, false, index_}, leaving_);
        leaving_.reset();
    }

    uint16_t index_;
    Roster::Bell bell_;
    Stream in_, out_;
    Pin ready_, taken_, bad_;
    Wire *incoming_ = nullptr, *outgoing_ = nullptr;
    Trace *checks_, *capture_;
    std::shared_ptr<Contents> leaving_;
};
