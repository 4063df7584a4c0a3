// A stand-in for what we use of Thrust.
#pragma once

namespace thrust {

template <class T>
struct counting_iterator {
  T operator[](T index) const { return first + index; }

  T first;
};

}  // namespace thrust
