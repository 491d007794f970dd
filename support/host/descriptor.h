#pragma once

#include <string_view>

namespace supple {

/// Owns a file descriptor, which is negative if opening failed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  /// Writes all of `bytes`, or returns false and leaves the reason in errno.
  bool write(std::string_view bytes) const;

 private:
  int number_;
};

}  // namespace supple
