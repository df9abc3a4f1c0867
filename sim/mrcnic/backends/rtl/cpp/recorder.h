// The series of one node, from its frames, its memory and three of its taps. It drives nothing.
// `backends/recording.py` says what each measure is.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "model.h"

// `recording.py` declares these values.
enum class Measure {
    LINK_BYTES, FAULT_DROPS, PAUSES, MARKS, TRIMS, QUEUE_BYTES, PLACED_BYTES, RETRANSMITS, SWITCH_DROPS,
    CWND_BYTES, EVS_BAD, EVS_SKIPPED, RTT_NS, LIMIT_MBPS, LIMITED
};

struct Track {
    struct Cell {
        double sum, weight;
    };

    // `interval` counts in cells that have never been joined.
    void add(uint64_t interval, size_t most_cells, Cell change) {
        for (; interval >> doublings >= most_cells; ++doublings) {
            std::vector<Cell> joined((cells.size() + 1) / 2);
            for (size_t at = 0; at < cells.size(); ++at) accumulate(joined[at / 2], cells[at]);
            cells = std::move(joined);
        }
        size_t at = interval >> doublings;
        if (at >= cells.size()) cells.resize(at + 1);
        accumulate(cells[at], change);
    }

    static void accumulate(Cell& to, Cell change) { to = {to.sum + change.sum, to.weight + change.weight}; }

    uint32_t doublings = 0;
    std::vector<Cell> cells;
};

inline uint16_t word_at(const uint8_t* bytes) { return bytes[0] << 8 | bytes[1]; }

// What a frame's outermost IP header says, and where its UDP header is.
struct Headers {
    static std::optional<Headers> of(const uint8_t* frame, size_t length) {
        if (length < 60) return {};
        size_t ip = frame[12] == 0x81 ? 18 : 14;
        if (frame[ip - 2] == 0x99) ip += 4;  // A CSIG tag.
        if (frame[ip - 2] == 0x08) return Headers{frame[ip + 1], ip, ip + 20};
        if (frame[ip - 2] != 0x86) return {};
        uint8_t traffic_class = frame[ip] << 4 | frame[ip + 1] >> 4;
        if (frame[ip + 6] == 43)
            ip += 48 + 8 * frame[ip + 41];
        else if (frame[ip + 6] == 41)
            ip += 40;
        return Headers{traffic_class, ip, ip + 40};
    }

    // UET's first header, or null in another transport's frame.
    const uint8_t* pds(const uint8_t* frame) const {
        if (frame[inner_ip + (udp - inner_ip == 20 ? 9 : 6)] != 17) return frame + udp + 4;
        return word_at(frame + udp + 2) == 4793 ? frame + udp + 8 : nullptr;
    }

    bool control() const { return traffic_class >> 2 == 48; }
    bool trimmed() const { return traffic_class >> 2 == 49 || traffic_class >> 2 == 51; }
    bool marked() const { return (traffic_class & 3) == 3; }

    uint8_t traffic_class;
    size_t inner_ip, udp;
};

// `recorder.py` declares these two layouts.
struct TapField {
    int32_t offset, width;
};

struct RecorderOptions {
    int32_t cells;
    double period_ns, first_interval_ns, tick_ns;
    const char *window_valid, *window_data, *health_valid, *health_data;  // Null for a tap that is not built.
    const char *limit_valid, *limit_data;
    TapField window_qp, cwnd, health_qp, ev, penalty, bad, limit_qp, rate;
};

// Times are cycles since reset. `origin` is that of time 0, at which all that came before is noted.
class Recorder {
public:
    Recorder(const RecorderOptions& options, const Model& model, const Cycle& origin)
        : options_(options), origin_(origin), is_host_(options.window_valid || options.limit_valid) {
        if (options.window_valid) window_ = Tap{model.pin(options.window_valid), model.pin(options.window_data)};
        if (options.health_valid) health_ = Tap{model.pin(options.health_valid), model.pin(options.health_data)};
        if (options.limit_valid) limit_ = Tap{model.pin(options.limit_valid), model.pin(options.limit_data)};
    }

    void observe(Cycle cycle) {
        if (window_ && window_->valid.high())
            set(Measure::CWND_BYTES, (*window_)[options_.window_qp], 0, cycle, (*window_)[options_.cwnd]);
        if (health_ && health_->valid.high()) {
            const Tap& health = *health_;
            uint32_t qp = health[options_.health_qp], ev = health[options_.ev], bad = health[options_.bad];
            set(Measure::EVS_BAD, qp, ev, cycle, bad);
            set(Measure::EVS_SKIPPED, qp, ev, cycle, !bad && health[options_.penalty]);
        }
        if (limit_ && limit_->valid.high()) {
            uint32_t qp = (*limit_)[options_.limit_qp], rate = (*limit_)[options_.rate];
            set(Measure::LIMIT_MBPS, qp, 0, cycle, rate);
            set(Measure::LIMITED, qp, 0, cycle, rate != 0);
        }
    }

    void placed(Cycle cycle, size_t bytes) { count(Measure::PLACED_BYTES, 0, cycle, bytes); }

    // A whole frame, which began at `time`.
    void sent(uint32_t port, double time, const uint8_t* frame, size_t length, size_t wire_bytes, bool lost) {
        count(Measure::LINK_BYTES, port, time, wire_bytes);
        if (lost) count(Measure::FAULT_DROPS, port, time);
        auto headers = Headers::of(frame, length);
        if (!headers) {
            if (length >= 16 && !std::memcmp(frame + 12, "\x88\x08\x01\x01", 4)) count(Measure::PAUSES, port, time);
        } else if (is_host_) {
            const uint8_t* pds = headers->pds(frame);
            if (pds ? note_request(pds, time) : is_resend(frame, *headers)) count(Measure::RETRANSMITS, 0, time);
        } else if (!headers->control()) {
            depart(port, time, *headers, identity(frame, length, *headers), length);
        }
    }

    void received(double time, const uint8_t* frame, size_t length) {
        auto headers = Headers::of(frame, length);
        if (headers && is_host_) sample_rtt(time, frame, length, *headers);
        if (headers && !departures_.empty() && length >= headers->udp + 40) sample_uet_rtt(time, headers->pds(frame));
        if (!headers || is_host_ || headers->control()) return;
        Identity key = identity(frame, length, *headers);
        if (auto early = left_early_.find(key); early != left_early_.end()) {
            left_early_.erase(early);
            return;
        }
        inside_.emplace(key, Arrival{time, headers->marked(), headers->trimmed()});
        if (inside_.size() > MOST_INSIDE) give_up_older_half();
    }

    // Every track, as `recorder.py` reads it. Only for the end of a run.
    const std::string& finish() {
        give_up_before(INFINITY);
        for (const auto& [key, track] : std::exchange(tracks_, {})) {
            uint32_t cells = track.cells.size();
            uint32_t header[] = {static_cast<uint32_t>(key.first), key.second, track.doublings, cells};
            packed_.append(reinterpret_cast<const char*>(header), sizeof header);
            packed_.append(reinterpret_cast<const char*>(track.cells.data()), cells * sizeof(Track::Cell));
        }
        return packed_;
    }

private:
    static constexpr size_t MOST_INSIDE = 1 << 16, DEPARTURES = 1 << 14, DEPARTURE_STRIDE = 1021;

    // The end of the destination address, the UDP header and the BTH. No switch changes them.
    using Identity = std::array<uint64_t, 3>;

    struct Arrival {
        double time;
        bool marked, trimmed;
    };

    // Of one of UET's last writes, whose ACKs echo no time. It has the low half of the PSN.
    struct Departure {
        uint16_t context, psn;
        double time_ns;
    };

    struct Tap {
        uint32_t operator[](TapField field) const {
            uint64_t bits = 0;
            size_t first = field.offset / 8;
            std::memcpy(&bits, data.bytes + first, std::min<size_t>(8, data.size - first));
            return bits >> field.offset % 8 & (uint64_t{1} << field.width) - 1;
        }

        Pin valid, data;
    };

    static Identity identity(const uint8_t* frame, size_t length, const Headers& headers) {
        Identity key{};
        size_t from = std::min(headers.udp - 4, length);
        std::memcpy(&key, frame + from, std::min(sizeof key, length - from));
        return key;
    }

    Departure& departure(uint16_t context, uint16_t psn) {
        departures_.resize(DEPARTURES);
        return departures_[(psn + DEPARTURE_STRIDE * context) % DEPARTURES];
    }

    // Returns whether it is a resend: a RUD request with retx.
    bool note_request(const uint8_t* pds, double time) {
        if (pds[0] >> 3 != 2 && pds[0] >> 3 != 13) return false;
        if (pds[1] & 0x10) return true;
        uint16_t context = word_at(pds + 8), psn = word_at(pds + 6);
        departure(context, psn) = {context, psn, nanoseconds(time)};
        return false;
    }

    // Of a first transmission, from its ACK_CC, less the service time.
    void sample_uet_rtt(double time, const uint8_t* pds) {
        if (!pds || pds[0] >> 3 != 8 || pds[1] & 0x18) return;
        uint16_t context = word_at(pds + 10), psn = word_at(pds + 6) + word_at(pds + 2);
        const Departure& sent = departure(context, psn);
        double age = nanoseconds(time) - sent.time_ns - word_at(pds + 24) * options_.tick_ns;
        if (context && sent.context == context && sent.psn == psn && age > 0)
            add(Measure::RTT_NS, row_of(context), time, {age, 1});
    }

    uint32_t row_of(uint32_t qp) const { return qp % (1u << options_.window_qp.width); }

    bool is_resend(const uint8_t* frame, const Headers& headers) {
        const uint8_t *udp = frame + headers.udp, *bth = udp + 8;
        if (bth[0] >= 0xC6 && bth[0] <= 0xCB) return bth[8] & 0x20;
        if (bth[0] < 0x06 || bth[0] > 0x0B) return false;
        uint32_t psn = bth[9] << 16 | bth[10] << 8 | bth[11];
        std::array<uint8_t, 7> peer{udp[-4], udp[-3], udp[-2], udp[-1], bth[5], bth[6], bth[7]};
        uint32_t& highest = highest_psns_.try_emplace(peer, psn - 1).first->second;
        if (static_cast<int32_t>((psn - highest) << 8) <= 0) return true;
        highest = psn;
        return false;
    }

    // Of several frames that look the same, the earlier ones were dropped.
    void depart(uint32_t port, double time, const Headers& headers, const Identity& key, size_t length) {
        auto entry = inside_.upper_bound(key);
        if (entry == inside_.begin() || (--entry)->first != key) {
            // A trimmed frame can be gone before the part that was cut off has arrived.
            if (!headers.trimmed()) return;
            count(Measure::TRIMS, port, time);
            left_early_.insert(key);
            return;
        }
        Arrival arrival = inside_.extract(entry).mapped();
        if (headers.trimmed()) {
            if (!arrival.trimmed) count(Measure::TRIMS, port, time);
            return;
        }
        if (headers.marked() && !arrival.marked) count(Measure::MARKS, port, time);
        step(Measure::QUEUE_BYTES, port, arrival.time, length);
        step(Measure::QUEUE_BYTES, port, time, -static_cast<double>(length));
    }

    void give_up_older_half() {
        std::vector<double> times;
        for (const auto& entry : inside_) times.push_back(entry.second.time);
        std::nth_element(times.begin(), times.begin() + times.size() / 2, times.end());
        give_up_before(times[times.size() / 2]);
    }

    void give_up_before(double time) {
        for (auto entry = inside_.begin(); entry != inside_.end();) {
            bool old = entry->second.time < time;
            if (old) count(Measure::SWITCH_DROPS, 0, entry->second.time);
            entry = old ? inside_.erase(entry) : std::next(entry);
        }
    }

    // From the timestamp that a SACK echoes, which stands for the middle of its tick.
    void sample_rtt(double time, const uint8_t* frame, size_t length, const Headers& headers) {
        const uint8_t *bth = frame + headers.udp + 8, *body = bth + 12;
        if (length != headers.udp + 60 || bth[0] != 0xDC || body[1] & 2) return;
        if (!is_intact(frame + headers.inner_ip, headers.udp - headers.inner_ip)) return;
        double span = 65536 * options_.tick_ns, sent = (body[28] << 8 | body[29]) * options_.tick_ns;
        double age = std::fmod(nanoseconds(time) - sent + span, span);
        if (age >= span / 2) return;
        add(Measure::RTT_NS, row_of(bth[5] << 16 | word_at(bth + 6)), time, {age - options_.tick_ns / 2, 1});
    }

    // Whether a SACK's iCRC is right.
    static bool is_intact(const uint8_t* packet, size_t ip_bytes) {
        std::vector<uint8_t> bytes(8, 0xFF);
        bytes.insert(bytes.end(), packet, packet + ip_bytes + 60);
        uint8_t *ip = &bytes[8], *udp = ip + ip_bytes;
        if (ip_bytes == 20)
            ip[1] = ip[8] = ip[10] = ip[11] = 0xFF;
        else
            ip[0] |= 0x0F, ip[1] = ip[2] = ip[3] = ip[7] = 0xFF;
        udp[6] = udp[7] = udp[12] = 0xFF;
        uint32_t crc = ~0u;
        for (uint8_t byte : bytes) {
            crc ^= byte;
            for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320;
        }
        return crc == 0xDEBB20E3;
    }

    // A QP's level is the sum of its members'.
    void set(Measure measure, uint32_t qp, uint32_t member, Cycle cycle, uint32_t value) {
        uint32_t& level = levels_[{static_cast<uint32_t>(measure), qp, member}];
        if (value != level) step(measure, qp, cycle, static_cast<double>(value) - level);
        level = value;
    }

    void step(Measure measure, uint32_t subject, double time, double change) {
        add(measure, subject, time, {change, change * nanoseconds(time)});
    }

    void count(Measure measure, uint32_t subject, double time, double amount = 1) {
        add(measure, subject, time, {amount, 0});
    }

    void add(Measure measure, uint32_t subject, double time, Track::Cell change) {
        auto interval = static_cast<uint64_t>(nanoseconds(time) / options_.first_interval_ns);
        tracks_[{measure, subject}].add(interval, options_.cells, change);
    }

    double nanoseconds(double time) const { return std::max(0.0, time - origin_) * options_.period_ns; }

    const RecorderOptions options_;
    const Cycle& origin_;
    const bool is_host_;
    std::optional<Tap> window_, health_, limit_;
    std::map<std::pair<Measure, uint32_t>, Track> tracks_;
    std::string packed_;
    std::map<std::array<uint32_t, 3>, uint32_t> levels_;
    std::map<std::array<uint8_t, 7>, uint32_t> highest_psns_;  // Of the RC writes to each address and QP.
    std::vector<Departure> departures_;
    std::multimap<Identity, Arrival> inside_;
    std::multiset<Identity> left_early_;
};
