// Splits PTX into tokens, one ahead of the parser.
#pragma once

#include <string>

#include "syntax.h"

namespace sim {

struct Token {
  enum Kind { End, Word, Directive, Number, String, Punctuation };
  Kind kind = End;
  std::string_view text;
  unsigned line = 1;
};

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) { next(); }

  const Token& peek() const { return token_; }
  Token next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view word();
  Operand number();  // with an optional minus sign
  uint64_t integer();
  void skip_line();

  [[noreturn]] void expected(const std::string& what) const;

 private:
  void skip_blanks();
  Token::Kind classify(size_t& length) const;
  std::string_view consume(size_t length);

  std::string_view rest_;
  unsigned line_ = 1;
  Token token_;
};

}  // namespace sim
