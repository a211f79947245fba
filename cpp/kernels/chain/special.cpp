// The special functions of a chain, under SciPy's names.
#include "kernels/chain/special.hpp"

#include "kernels/chain/functions.hpp"
#include "kernels/chain/gamma.hpp"

namespace grenade::GRENADE_ISA::chain {

template <class T>
Function<T> special_function(Name name) {
    using V = Vec<T>;
    using special::bessel, special::modified_bessel;
    switch (name) {
        case "erfc"_name:
            return long_formula<T>([](V x) { return special::erfc(x); });
        case "erfinv"_name:
            return long_formula<T>([](V x) { return special::erfinv(x); });
        case "ndtr"_name:
            return long_formula<T>([](V x) { return special::ndtr(x); });
        case "log_ndtr"_name:
            return long_formula<T>([](V x) { return special::log_ndtr(x); });
        case "normal_hazard"_name:
            return long_formula<T>([](V x) { return special::normal_hazard(x); });
        case "ndtri"_name:
            return long_formula<T>([](V p) { return special::ndtri(p); });
        case "entr"_name:
            return long_formula<T>([](V x) { return special::entr(x); });
        case "i0"_name:
            return long_formula<T>([](V x) { return modified_bessel<0, false>(x); });
        case "i1"_name:
            return long_formula<T>([](V x) { return modified_bessel<1, false>(x); });
        case "i0e"_name:
            return long_formula<T>([](V x) { return modified_bessel<0, true>(x); });
        case "i1e"_name:
            return long_formula<T>([](V x) { return modified_bessel<1, true>(x); });
        case "j0"_name:
            return long_formula<T>([](V x) { return bessel<0>(x); });
        case "j1"_name:
            return long_formula<T>([](V x) { return bessel<1>(x); });
        case "gamma"_name:
            if constexpr (sizeof(T) == 4) {
                return long_formula<T>([](V x) { return gamma_of_floats(x); });
            } else {
                return by_lane<T>([](T x) { return std::tgamma(x); });
            }
        default:
            fail_unknown("function");
    }
}

template Function<float> special_function(Name);
template Function<double> special_function(Name);

}  // namespace grenade::GRENADE_ISA::chain
