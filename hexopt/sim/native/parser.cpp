// The grammar of a PTX module, by recursive descent. It knows no opcode.
#include <algorithm>
#include <charconv>

#include "lexer.h"

namespace sim {
namespace {

constexpr unsigned kDeepestNesting = 64;
constexpr uint64_t kLargestVariable = uint64_t{1} << 31;
constexpr uint64_t kLargestAlignment = 1 << 16;

class Parser {
 public:
  explicit Parser(std::string_view ptx) : in_(ptx) {}

  Source source() {
    Source result;
    result.architecture = header();
    while (in_.peek().kind != Token::End) {
      if (skip_annotation() || accept_any({".visible", ".extern", ".weak", ".common"})) continue;
      if (at(".entry") || at(".func")) {
        if (std::optional<Function> defined = function()) result.functions.push_back(std::move(*defined));
      } else {
        declaration(result.variables);
      }
    }
    return result;
  }

 private:
  bool at(std::string_view text) const { return in_.peek().text == text; }

  bool accept_any(std::initializer_list<std::string_view> texts) {
    return std::any_of(texts.begin(), texts.end(), [&](std::string_view text) { return in_.accept(text); });
  }

  // The next token without its dot, or nothing if it is not a directive.
  std::string_view directive() const { return in_.peek().kind == Token::Directive ? in_.peek().text.substr(1) : ""; }

  template <class ParseItem>
  void list_until(std::string_view close, ParseItem item) {
    if (in_.accept(close)) return;
    do item();
    while (in_.accept(","));
    in_.expect(close);
  }

  Architecture header() {
    Architecture result;
    in_.expect(".version");
    in_.number();
    in_.expect(".target");
    do {
      const std::string_view target = in_.word();
      if (target.substr(0, 3) != "sm_") continue;
      std::from_chars(target.data() + 3, target.data() + target.size(), result.number);
      result.is_specific = target.back() == 'a';
    } while (in_.accept(","));
    in_.expect(".address_size");
    in_.expect("64");
    return result;
  }

  // Debug information and hints to the assembler do not change what a kernel computes.
  bool skip_annotation() {
    if (at(".file") || at(".loc")) {
      in_.skip_line();
      return true;
    }
    if (!at(".section") && !at(".pragma")) return false;
    std::string_view close = at(".section") ? "}" : ";";
    while (!at(close) && in_.peek().kind != Token::End) in_.next();
    in_.expect(close);
    return true;
  }

  std::optional<Function> function() {
    Function result;
    result.is_kernel = in_.next().text == ".entry";
    if (!result.is_kernel) result.results = parameters();
    result.name = in_.word();
    result.parameters = parameters();
    for (;;) {
      if (in_.accept(".maxntid")) {
        result.largest_block = dimensions();
      } else if (in_.accept(".reqntid")) {
        result.required_block = dimensions();
      } else if (accept_any({".minnctapersm", ".maxnreg"})) {
        in_.integer();
      } else if (!in_.accept(".noreturn") && !skip_annotation()) {
        break;
      }
    }
    if (in_.accept(";")) return std::nullopt;
    result.body = scope(0);
    return result;
  }

  Dim3 dimensions() {
    Dim3 result;
    result.x = in_.integer();
    if (in_.accept(",")) result.y = in_.integer();
    if (in_.accept(",")) result.z = in_.integer();
    return result;
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> result;
    if (!in_.accept("(")) return result;
    list_until(")", [&] {
      if (!at(".param")) in_.expected("'.param'");
      result.push_back(declarator(specifiers()));
    });
    return result;
  }

  void declaration(std::vector<Variable>& variables) {
    Variable common = specifiers();
    list_until(";", [&] { variables.push_back(declarator(common)); });
  }

  uint64_t alignment() {
    uint64_t bytes = in_.integer();
    if (bytes == 0 || bytes > kLargestAlignment || (bytes & (bytes - 1))) in_.expected("a power of two before this");
    return bytes;
  }

  Variable specifiers() {
    Variable result;
    std::optional<Space> space = space_named(directive());
    if (!space) in_.expected("a declaration");
    in_.next();
    if (in_.accept(".align")) result.alignment = alignment();
    std::optional<Type> type = type_named(directive());
    if (!type || (*type == kPred && *space != Space::Register)) in_.expected("a scalar type");
    in_.next();
    if (in_.accept(".ptr")) {
      if (space_named(directive())) in_.next();
      if (in_.accept(".align")) alignment();
    }
    result.space = *space;
    result.type = *type;
    result.bytes = type->bytes();
    result.alignment = std::max(result.alignment, result.bytes);
    return result;
  }

  Variable declarator(Variable result) {
    result.name = in_.word();
    if (result.space == Space::Register) {
      if (in_.accept("<")) {
        result.numbered = in_.integer();
        in_.expect(">");
      }
      return result;
    }
    while (in_.accept("[")) {
      result.bytes *= at("]") ? 0 : std::min(in_.integer(), kLargestVariable);
      if (result.bytes >= kLargestVariable) in_.expected("an array of under 2 GB");
      in_.expect("]");
    }
    if (in_.accept("=")) initializer(result.initializer, 0);
    if (result.bytes == 0) result.bytes = result.initializer.size() * result.type.bytes();
    if (result.initializer.size() * result.type.bytes() > result.bytes) in_.expected("fewer initial values");
    return result;
  }

  void initializer(std::vector<Operand>& values, unsigned depth) {
    if (depth < kDeepestNesting && in_.accept("{")) return list_until("}", [&] { initializer(values, depth + 1); });
    if (!in_.accept("generic")) return values.push_back(scalar());
    in_.expect("(");
    values.push_back(scalar());
    in_.expect(")");
    values.back().value = displacement();
  }

  std::vector<Statement> scope(unsigned depth) {
    if (depth == kDeepestNesting) in_.expected("fewer nested scopes");
    std::vector<Statement> body;
    in_.expect("{");
    while (!in_.accept("}"))
      if (!skip_annotation() && !in_.accept(";")) body.push_back(statement(depth));
    return body;
  }

  Statement statement(unsigned depth) {
    Statement result;
    result.line = in_.peek().line;
    const char* start = in_.peek().text.data();
    if (at("{")) {
      result.kind = Statement::Scope;
      result.body = scope(depth + 1);
      return result;
    }
    if (in_.peek().kind == Token::Directive) {
      result.kind = Statement::Declaration;
      declaration(result.variables);
      return result;
    }
    if (in_.accept("@")) result.guard = scalar();
    result.name = in_.word();
    if (!result.guard && in_.accept(":")) {
      result.kind = in_.accept(".branchtargets") ? Statement::BranchTargets : Statement::Label;
      if (result.kind == Statement::BranchTargets) list_until(";", [&] { result.operands.push_back(scalar()); });
      return result;
    }
    for (size_t dot; (dot = result.name.rfind('.')) != result.name.npos; result.name = result.name.substr(0, dot))
      result.modifiers.insert(result.modifiers.begin(), result.name.substr(dot + 1));
    while (in_.peek().kind == Token::Directive) result.modifiers.push_back(in_.next().text.substr(1));
    if (!at(";")) {
      do result.operands.push_back(operand());
      while (in_.accept(","));
    }
    result.text = {start, size_t(in_.peek().text.data() - start)};
    in_.expect(";");
    return result;
  }

  Operand operand() {
    Operand result;
    if (in_.accept("[")) {
      result = scalar();
      result.kind = Operand::Address;
      if (in_.accept(",")) {
        in_.expect("{");
        list_until("}", [&] { result.items.push_back(scalar()); });
      }
      in_.expect("]");
    } else if (at("{") || at("(")) {
      result.kind = in_.next().text == "{" ? Operand::Vector : Operand::List;
      list_until(result.kind == Operand::Vector ? "}" : ")", [&] { result.items.push_back(scalar()); });
    } else {
      Operand first = scalar();
      if (!in_.accept("|")) return first;
      result.kind = Operand::Pair;
      result.items = {first, scalar()};
    }
    return result;
  }

  Operand scalar() {
    if (at("-") || in_.peek().kind == Token::Number) return in_.number();
    Operand result;
    result.negated = in_.accept("!");
    result.name = in_.word();
    result.value = displacement();
    return result;
  }

  uint64_t displacement() { return in_.accept("+") || at("-") ? in_.integer() : 0; }

  Lexer in_;
};

}  // namespace

Source parse(std::string_view ptx) { return Parser(ptx).source(); }

}  // namespace sim
