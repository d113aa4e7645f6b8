#include "lexer.h"

#include <charconv>

#include "fault.h"
#include "lanes.h"

namespace sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }
bool starts_with(std::string_view text, std::string_view prefix) { return text.substr(0, prefix.size()) == prefix; }

template <class T, class... Base>
bool read_all(std::string_view text, T& value, Base... base) {
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc{} && end == text.data() + text.size();
}

std::optional<Operand> literal(std::string_view text) {
  Operand result;
  auto read = [&](Operand::Kind kind, size_t prefix, int base) {
    result.kind = kind;
    return read_all(text.substr(prefix), result.value, base) ? std::optional(result) : std::nullopt;
  };
  if (text.back() == 'U') text.remove_suffix(1);
  if (text.size() > 2 && text[0] == '0') {
    switch (text[1]) {
      case 'f':
      case 'F':
        return read(Operand::Float32, 2, 16);
      case 'd':
      case 'D':
        return read(Operand::Float64, 2, 16);
      case 'x':
      case 'X':
        return read(Operand::Integer, 2, 16);
      case 'b':
      case 'B':
        return read(Operand::Integer, 2, 2);
    }
  }
  if (text.find_first_of(".eE") == text.npos) return read(Operand::Integer, 0, text[0] == '0' ? 8 : 10);
  double decimal;
  if (!read_all(text, decimal)) return std::nullopt;
  result.kind = Operand::Float64;
  result.value = bit_cast<uint64_t>(decimal);
  return result;
}

}  // namespace

std::string_view Lexer::consume(size_t length) {
  std::string_view taken = rest_.substr(0, length);
  for (char c : taken) line_ += c == '\n';
  rest_.remove_prefix(taken.size());
  return taken;
}

void Lexer::skip_blanks() {
  for (;;) {
    consume(rest_.find_first_not_of(" \t\r\n"));
    if (starts_with(rest_, "//")) {
      consume(rest_.find('\n'));
    } else if (starts_with(rest_, "/*")) {
      consume(rest_.find("*/", 2));
      consume(2);
    } else {
      return;
    }
  }
}

// A word runs over dots and `::`, so an opcode and its modifiers are one token. A directive ends at the next dot.
Token::Kind Lexer::classify(size_t& length) const {
  auto at = [&](size_t index) { return index < rest_.size() ? rest_[index] : '\0'; };
  auto in_name = [&] { return is_letter(at(length)) || is_digit(at(length)); };
  if (rest_.empty()) return Token::End;
  length = 1;
  if (at(0) == '"') {
    while (at(length) && at(length++) != '"') continue;
    return Token::String;
  }
  if (at(0) == '.') {
    while (in_name()) ++length;
    return Token::Directive;
  }
  if (is_digit(at(0))) {
    auto in_exponent = [&] {
      return !is_letter(at(1)) && (at(length - 1) == 'e' || at(length - 1) == 'E') &&
             (at(length) == '-' || at(length) == '+');
    };
    while (in_name() || at(length) == '.' || in_exponent()) ++length;
    return Token::Number;
  }
  if (!is_letter(at(0)) && at(0) != '%') return Token::Punctuation;
  for (;; ++length) {
    if (at(length) == ':' && at(length + 1) == ':') {
      ++length;
    } else if (!in_name() && at(length) != '.') {
      return Token::Word;
    }
  }
}

Token Lexer::next() {
  Token current = token_;
  skip_blanks();
  size_t length = 0;
  token_.kind = classify(length);
  token_.line = line_;
  token_.text = consume(length);
  return current;
}

bool Lexer::accept(std::string_view text) {
  if (token_.text != text) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) expected("'" + std::string(text) + "'");
}

std::string_view Lexer::word() {
  if (token_.kind != Token::Word) expected("a name");
  return next().text;
}

Operand Lexer::number() {
  bool negative = accept("-");
  std::optional<Operand> result = token_.kind == Token::Number ? literal(token_.text) : std::nullopt;
  if (!result) expected("a number");
  next();
  if (negative && result->kind == Operand::Integer) result->value = -result->value;
  if (negative && result->kind == Operand::Float32) result->value ^= bit_cast<uint32_t>(-0.0f);
  if (negative && result->kind == Operand::Float64) result->value ^= bit_cast<uint64_t>(-0.0);
  return *result;
}

uint64_t Lexer::integer() {
  Operand result = number();
  if (result.kind != Operand::Integer) expected("an integer");
  return result.value;
}

void Lexer::skip_line() {
  for (unsigned line = token_.line; token_.kind != Token::End && token_.line == line;) next();
}

void Lexer::expected(const std::string& what) const {
  std::string found = token_.kind == Token::End ? "the end of the text" : "'" + std::string(token_.text) + "'";
  fail(Status::InvalidPtx, "invalid PTX at line %u: expected %s, found %s", token_.line, what.c_str(), found.c_str());
}

}  // namespace sim
