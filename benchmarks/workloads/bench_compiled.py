from instrbench import Timer

c_strings = Timer(
    "keep(copy_often(text));",
    'char text[] = "a string that lives on the stack, where paths would move it";',
    "#include <stddef.h>\nsize_t copy_often(const char *);",
    language="c",
    sources=["text.c"],
)

cpp_map = Timer(
    "std::map<std::string, int> m; for (int i = 0; i < 200; i++) m[std::to_string(i * 37)]++;",
    global_setup="#include <map>\n#include <string>",
    language="c++",
)
