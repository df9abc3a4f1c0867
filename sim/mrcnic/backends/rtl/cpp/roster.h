// The nodes that may have something to do. No other is so much as looked at.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

class Roster {
public:
    // Puts one node on the roster. Whatever gives a node an input rings its bell, from any thread.
    struct Bell {
        void ring() const {
            if (!roster || roster->listed_[node] || roster->listed_[node].exchange(true)) return;
            std::lock_guard lock(roster->mutex_);
            roster->nodes.push_back(node);
        }

        Roster* roster = nullptr;
        int node = 0;
    };

    Bell add_node() {
        listed_.emplace_back(false);
        return {this, static_cast<int>(listed_.size()) - 1};
    }

    template <class Predicate>
    void dismiss_if(Predicate has_nothing_to_do) {
        auto dismissed = [&](int node) { return has_nothing_to_do(node) && listed_[node].exchange(false); };
        nodes.erase(std::remove_if(nodes.begin(), nodes.end(), dismissed), nodes.end());
    }

    std::vector<int> nodes;

private:
    std::deque<std::atomic<bool>> listed_;
    std::mutex mutex_;
};
