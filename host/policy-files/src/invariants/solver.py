"""Stands in for the program cvc5, with its Python package: SMT-LIB comes in, and the answers go out."""

import sys


def main() -> None:
    # The working directory may be a pull request's, and must not supply the package.
    sys.path[:] = [path for path in sys.path if path]
    import cvc5

    solver = symbols = None
    text = ""
    for line in sys.stdin:
        if line.strip() == "(reset)":
            solver, text = None, ""
            continue
        text += line
        if line.strip() not in ("(check-sat)", "(get-model)"):
            continue
        if solver is None:
            terms = cvc5.TermManager()
            solver, symbols = cvc5.Solver(terms), cvc5.SymbolManager(terms)
        parser = cvc5.InputParser(solver, symbols)
        parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, text, "query")
        while not (command := parser.nextCommand()).isNull():
            print(command.invoke(solver, symbols), end="", flush=True)
        text = ""


main()
