// Threads that share the nodes of a window with the caller.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

class Crew {
public:
    ~Crew() {
        change([this] { leaving_ = true; });
        for (std::thread& helper : helpers_) helper.join();
    }

    // Calls `task`, which must not throw, for each number below `count`, on a thread for each of `firsts`.
    // Each goes on from its first to any number that is left, so one that has no processor is not waited for.
    void share(int count, const std::vector<int>& firsts, const std::function<void(int)>& task) {
        hire(std::min<size_t>(count, firsts.size()) - 1);
        next_ = firsts;
        taken_.assign(count, false);
        task_ = &task;
        count_ = unfinished_ = count;
        change([&] { untaken_ = count; });
        work(0);
        await([this] { return unfinished_ == 0; });
    }

private:
    // The next window, or the end of this one, is usually nearer than a sleeping thread is to waking.
    static constexpr std::chrono::microseconds SPIN{50};

    void hire(size_t helpers) {
        try {
            while (!refused_ && helpers_.size() < helpers)
                helpers_.emplace_back([this, thread = helpers_.size() + 1] { help(thread); });
        } catch (const std::system_error&) {
            refused_ = true;  // Fewer give the same results.
        }
    }

    void help(int thread) {
        for (; !leaving_; work(thread)) await([this] { return untaken_ > 0 || leaving_; });
    }

    void work(int thread) {
        for (int left = untaken_; left > 0;) {
            if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
            int& next = next_[thread];
            while (__atomic_exchange_n(&taken_[next], true, __ATOMIC_RELAXED)) next = (next + 1) % count_;
            (*task_)(next);
            if (--unfinished_ == 0) change([] {});
            left = untaken_;
        }
    }

    template <class Action>
    void change(Action action) {
        std::lock_guard lock(mutex_);
        action();
        changed_.notify_all();
    }

    template <class Condition>
    void await(Condition holds) {
        for (auto until = std::chrono::steady_clock::now() + SPIN; std::chrono::steady_clock::now() < until;)
            if (holds()) return;
        std::unique_lock lock(mutex_);
        changed_.wait(lock, holds);
    }

    const std::function<void(int)>* task_ = nullptr;
    int count_ = 0;
    std::vector<int> next_;  // These two are only for a thread that has counted down `untaken_`.
    std::vector<char> taken_;
    std::atomic<int> untaken_{0}, unfinished_{0};
    std::atomic<bool> leaving_{false};
    bool refused_ = false;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::thread> helpers_;
};
