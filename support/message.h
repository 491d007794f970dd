#pragma once

#include <span>
#include <string>

/// Messages whose values are only known when a model runs. Each "{}" is a place for one, and other
/// braces are doubled.
namespace supple {

/// `text`, fit to be part of such a message.
std::string escape_braces(const std::string& text);
std::string fill_in(const std::string& message, std::span<const std::string> values);

}  // namespace supple
