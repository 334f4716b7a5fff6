# ruff: noqa: RUF001
"""The first words of the texts that a model writes for itself."""

from typing import NamedTuple


class Language(NamedTuple):
    sample: str
    """It means the same in each, so a model's surprise at it tells how well it knows them."""
    openings: tuple[str, ...]


ENGLISH = Language(
    "The children went to school early in the morning, because they wanted to see their friends "
    "and learn something new about the history of their country.",
    (
        *("The", "In", "A", "When", "According to", "I", "We", "It was", "Chapter", "On Monday,"),
        *("Abstract\n", "Police", "How to", "Dear", "She", "Researchers", "# ", "Problem:", '"'),
        *("After", "The government", "Theorem", "Last year,", "If you", "He", "Section", "Our"),
        *("The history of", "Officials said", "Ingredients", "Patients", "This", "Why", "1."),
    ),
)

OTHER_LANGUAGES = (
    Language(
        "孩子们一大早就去了学校，因为他们想见到自己的朋友，并学习一些关于自己国家历史的新知识。",
        ("在", "我们", "根据", "如何", "请"),
    ),
    Language(
        "Los niños fueron a la escuela temprano por la mañana, porque querían ver a sus amigos y "
        "aprender algo nuevo sobre la historia de su país.",
        ("En el", "Los", "¿Cómo", "Según"),
    ),
    Language(
        "Les enfants sont allés à l'école tôt le matin, parce qu'ils voulaient voir leurs amis et "
        "apprendre quelque chose de nouveau sur l'histoire de leur pays.",
        ("Dans le", "Les", "Pourquoi", "Selon"),
    ),
    Language(
        "Die Kinder gingen früh am Morgen zur Schule, weil sie ihre Freunde sehen und etwas Neues "
        "über die Geschichte ihres Landes lernen wollten.",
        ("Im Jahr", "Der", "Wie kann", "Nach dem"),
    ),
    Language(
        "Дети пошли в школу рано утром, потому что хотели увидеть своих друзей и узнать что-то "
        "новое об истории своей страны.",
        ("В этом", "Как", "По данным", "Почему"),
    ),
    Language(
        "子供たちは、友達に会い、自分の国の歴史について新しいことを学びたかったので、"
        "朝早く学校へ行きました。",
        ("この", "私は", "日本の", "どうして"),
    ),
    Language(
        "As crianças foram para a escola de manhã cedo, porque queriam ver os seus amigos e "
        "aprender algo novo sobre a história do seu país.",
        ("Não", "De acordo com", "Como fazer", "Os"),
    ),
    Language(
        "I bambini sono andati a scuola la mattina presto, perché volevano vedere i loro amici e "
        "imparare qualcosa di nuovo sulla storia del loro paese.",
        ("Nel", "Gli", "Perché", "Secondo"),
    ),
    Language(
        "아이들은 친구들을 만나고 자기 나라의 역사에 대해 새로운 것을 배우고 싶어서 아침 일찍 "
        "학교에 갔습니다.",
        ("이번", "우리는", "어떻게", "최근"),
    ),
    Language(
        "ذهب الأطفال إلى المدرسة في الصباح الباكر، لأنهم أرادوا رؤية أصدقائهم وتعلم شيء جديد عن "
        "تاريخ بلدهم.",
        ("في", "كيف", "قال", "يعتبر"),
    ),
    Language(
        "बच्चे सुबह जल्दी स्कूल गए, क्योंकि वे अपने दोस्तों से मिलना और अपने देश के इतिहास के बारे में "
        "कुछ नया सीखना चाहते थे।",
        ("भारत", "यह", "क्या", "आज"),
    ),
    Language(
        "Anak-anak pergi ke sekolah pagi-pagi sekali, karena mereka ingin bertemu teman-teman "
        "mereka dan belajar sesuatu yang baru tentang sejarah negara mereka.",
        ("Pada", "Bagaimana", "Menurut", "Dalam"),
    ),
)

CODE = Language(
    "def total(numbers):\n    result = 0\n    for number in numbers:\n        result += number\n"
    "    return result\n",
    (
        *("import", "#include <", "def", "class", "package", "const", "from", "/**\n *", "SELECT"),
        *("#!/bin/bash\n", "    def __init__(self,", "public class", "<!DOCTYPE html>\n", "use"),
        *("        self.", '{\n  "', "function", "    for", "import numpy as np\n", "static int"),
    ),
)

REQUESTS = (
    *("What", "How", "Write a", "Can you", "Explain", "I", "Why", "Hi", "Write a function", "Who"),
    *("Solve", "Give me", "Do you", "Tell me", "My", "Summarize", "Is", "Rewrite", "A", "Given"),
)
"""How a user's turn starts. The model writes the rest of it, and then its answer."""
