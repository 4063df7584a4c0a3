// usage: decode_picture SHRINK FILE...
// Writes each image to FILE.ppm, or prints what is wrong with it, so that a test can compare it with Pillow's.
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "zoo/vision/readers/image_file.h"

int main(int argc, char** argv) {
  for (int at = 2; at < argc; ++at) {
    const std::string path = argv[at];
    try {
      const lockstep::RgbImage image = lockstep::open_image(path)->decode(std::stod(argv[1]));
      std::ofstream out{path + ".ppm", std::ios::binary};
      out << "P6 " << image.size.width << ' ' << image.size.height << " 255\n";
      out.write(reinterpret_cast<const char*>(image.pixels.data()), std::ssize(image.pixels));
    } catch (const lockstep::InputError& error) {
      std::cout << error.what() << '\n';
    }
  }
}
